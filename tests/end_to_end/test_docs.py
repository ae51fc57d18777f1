"""The Python in the docs runs, their commands exist, and their links lead somewhere."""

import re
from pathlib import Path

import pytest
from support.foreign_trunks import CapsulesOnTrunk, small_vgg
from support.helpers import noise, save_image
from typer.main import get_command

import capsx
from capsx.cli.main import app

ROOT = Path(__file__).parents[2]
PAGES = {
    str(page.relative_to(ROOT)): page.read_text()
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md")))
}
#: The pages with programs, and the programs that each release's manual showed.
PROGRAMS = {name: text for name, text in PAGES.items() if "```python" in text} | {
    str(page.relative_to(ROOT)): page.read_text()
    for page in sorted(ROOT.glob("tests/released/*/programs/*.md"))
}


def a_users_network_and_scans(folder):
    for index, image in enumerate(noise(4, 3, 50, 60)):
        save_image(folder / ("benign", "malignant")[index % 2] / f"{index}.png", image)
    return CapsulesOnTrunk(small_vgg(), 224)


def imports_a_moved_name(block):
    """A released program may break only where the changelog gives the step to take."""
    imports = re.findall(r"^from (capsx\S*) import (\w+)$", block, re.MULTILINE)
    return any(f"| `{module}.{name}` |" in PAGES["CHANGELOG.md"] for module, name in imports)


def without_reasons(summary):
    """A release pins what `wrap` reads. Why a part is not read changes as it learns to read more."""
    return re.sub(r"(not read): .*", r"\1", summary)


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
@pytest.mark.parametrize("name", PROGRAMS)
def test_code(name, tmp_path, monkeypatch, capsys, checkpoint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/demo").mkdir(parents=True)
    (tmp_path / "runs/demo/dr.safetensors").write_bytes(checkpoint.read_bytes())
    namespace = {"__name__": "docs"}
    if name.endswith("README.md"):
        namespace["your_network"] = a_users_network_and_scans(tmp_path / "scans")
    for block in re.findall(r"```python\n(.*?)```", PROGRAMS[name], re.DOTALL):
        if not imports_a_moved_name(block):
            exec(block, namespace)
    printed = capsys.readouterr().out
    for block in re.findall(r"```text\n(.*?)```", PROGRAMS[name], re.DOTALL):
        if name in PAGES:
            assert block in printed
        else:
            assert without_reasons(block) in without_reasons(printed)


def commands_in(text):
    """The words of each capsx command, in a shell block or inline."""
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    lines = [line for block in blocks for line in block.replace("\\\n", " ").splitlines()]
    lines += re.findall(r"`(capsx [^`]+)`", text)
    return [line.partition(" #")[0].split() for line in lines if line.startswith("capsx ")]


def test_commands_and_their_flags_exist():
    known = {
        name: {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        for name, command in get_command(app).commands.items()
    }
    shown = [(name, words) for name, text in PAGES.items() for words in commands_in(text)]
    assert len(shown) > 30
    for name, (_, command, *arguments) in shown:
        assert command in known, (name, command)
        flags = {word for word in arguments if word.startswith("--")}
        assert flags - known[command] == set(), (name, command)


@pytest.mark.parametrize("name", PAGES)
def test_links(name):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[name]):
        target = (ROOT / name).parent / (path or Path(name).name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_citation_names_this_version():
    assert f"\nversion: {capsx.__version__}\n" in (ROOT / "CITATION.cff").read_text(
        encoding="utf-8"
    )
