import pytest

from capsx import CapsxError
from capsx.runtime.atomic_files import write_file
from capsx.runtime.output_folders import OutputFolder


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
