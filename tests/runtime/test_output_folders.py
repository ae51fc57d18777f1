import shutil

import pytest

from capsx import CapsxError
from capsx.runtime.atomic_files import write_file
from capsx.runtime.output_folders import OutputFolder
from capsx.runtime.own_files import write_own_file


def run(out, files, command="explain", inputs=()):
    with OutputFolder(out, command, inputs).check(files).writing() as staging:
        for name, text in files.items():
            write_file(staging / name, text)


def contents(out):
    files = (file for file in out.rglob("*.txt") if file.is_file())
    return {file.relative_to(out).as_posix(): file.read_text() for file in files}


def test_only_its_own_stale_outputs_go(tmp_path):
    run(tmp_path, {"a.txt": "1", "deep/b.txt": "1", "input.txt": "1"})
    write_file(tmp_path / "deep/mine.txt", "mine")
    run(tmp_path, {"a.txt": "2"}, inputs=[tmp_path / "input.txt"])
    assert contents(tmp_path) == {"a.txt": "2", "deep/mine.txt": "mine", "input.txt": "1"}
    with pytest.raises(CapsxError, match="did not write"):
        run(tmp_path, {"deep/mine.txt": "3"})


def test_edited_outputs_are_kept(tmp_path):
    run(tmp_path, {"a.txt": "1", "b.txt": "1"})
    for name in ("a.txt", "b.txt"):
        write_file(tmp_path / name, "notes")
    run(tmp_path, {"a.txt": "2"})
    assert contents(tmp_path) == {"a.txt": "2", "a.edited-1.txt": "notes", "b.txt": "notes"}


def test_a_failed_run_leaves_the_earlier_outputs(tmp_path):
    run(tmp_path, {"a.txt": "1"})
    with pytest.raises(KeyboardInterrupt), OutputFolder(tmp_path, "explain").writing() as staging:
        write_file(staging / "a.txt", "2")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"a.txt": "1"}


def test_another_commands_folder_is_refused_until_it_is_emptied(tmp_path):
    run(tmp_path, {"a.txt": "1"})
    with pytest.raises(CapsxError, match="outputs of capsx explain"):
        OutputFolder(tmp_path, "rank")
    (tmp_path / "a.txt").unlink()
    run(tmp_path, {"b.txt": "2"}, "rank")
    assert contents(tmp_path) == {"b.txt": "2"}


@pytest.mark.parametrize("edited", [None, "report.html", "results.csv", "versus.csv"])
def test_without_its_record_a_folder_loses_no_edit_and_gains_no_litter(tmp_path, edited):
    def outputs(version, *tables):
        page = f"<title>capsx benchmark</title>{version}"
        return {"report.html": page, **dict.fromkeys(tables, version)}

    write_file(tmp_path / "run.json", '{"format_version": 1}')
    run(tmp_path, outputs("1", "results.csv", "versus.csv"), "benchmark")
    shutil.rmtree(tmp_path / ".capsx")
    if edited:
        write_file(tmp_path / edited, (tmp_path / edited).read_text() + "my note")
    run(tmp_path, outputs("2", "results.csv"), "benchmark")
    others = [
        file.read_text()
        for file in tmp_path.glob("[!.]*")
        if file.name not in ("run.json", "report.html", "results.csv")
    ]
    assert [text.endswith("my note") for text in others] == [True] * bool(edited)
    assert (tmp_path / "results.csv").read_text() == "2"


def test_an_edited_working_file_is_kept(tmp_path):
    def work(text):
        folder = OutputFolder(tmp_path, "benchmark")
        folder.claim("run.txt")
        write_file(tmp_path / "run.txt", text)
        with folder.writing():
            pass

    work("1")
    work("2")
    run(tmp_path, {}, "benchmark")  # as a report does
    assert contents(tmp_path) == {"run.txt": "2"}
    write_file(tmp_path / "run.txt", "notes")
    work("3")
    assert contents(tmp_path) == {"run.txt": "3", "run.edited-1.txt": "notes"}


def test_a_single_file_is_replaced_only_if_it_is_as_written(tmp_path):
    file = write_file(tmp_path / "a.txt", "mine")
    for content in (b"1", b"2"):
        write_own_file(file, content)
    assert contents(tmp_path) == {"a.txt": "2", "a.edited-1.txt": "mine"}
    write_file(file, "notes")
    write_own_file(file, b"3")
    assert contents(tmp_path) == {"a.txt": "3", "a.edited-1.txt": "mine", "a.edited-2.txt": "notes"}
