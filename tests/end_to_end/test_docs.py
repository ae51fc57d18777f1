"""The Python in the docs runs, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

import capsx

ROOT = Path(__file__).parents[2]
PAGES = {
    str(page.relative_to(ROOT)): page.read_text()
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
}


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
@pytest.mark.parametrize("name", [name for name, text in PAGES.items() if "```python" in text])
def test_code(name, tmp_path, monkeypatch, capsys, checkpoint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/demo").mkdir(parents=True)
    (tmp_path / "runs/demo/dr.safetensors").write_bytes(checkpoint.read_bytes())
    namespace = {"__name__": "docs"}
    for block in re.findall(r"```python\n(.*?)```", PAGES[name], re.DOTALL):
        exec(block, namespace)
    printed = capsys.readouterr().out
    for block in re.findall(r"```text\n(.*?)```", PAGES[name], re.DOTALL):
        assert block in printed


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
