import io
import re

import pytest
from rich.console import Console

from capsx.runtime import progress
from capsx.runtime.progress import progress_bar, tracked


class Terminal(io.StringIO):
    def isatty(self):
        return True


def on_a_terminal(monkeypatch):
    """Not a fixture, since pytest puts its own streams back between a fixture and its test."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    return terminal


def lines_shown():
    (bars,) = progress._showing
    Console(file=(text := io.StringIO()), color_system=None).print(bars.get_renderable())
    return text.getvalue().splitlines()


def test_a_step_within_a_step_has_its_own_line_and_time_left(monkeypatch):
    on_a_terminal(monkeypatch)
    with progress_bar("Folds", 5) as update:
        update(1)
        for item in tracked("abc", "Reading [red]"):
            if item == "b":
                outer, inner = lines_shown()
    assert re.search(r"Folds .* 1/5 \d:\d\d:\d\d", outer)
    assert re.search(r"Reading \[red\] .* 1/3 \d:\d\d:\d\d", inner)
    assert not progress._showing


def test_a_quick_step_is_not_shown(monkeypatch):
    terminal = on_a_terminal(monkeypatch)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 3600)
    assert list(tracked([1, 2], "Reading")) == [1, 2]
    assert "Reading" not in terminal.getvalue()


def test_an_error_in_a_loop_takes_its_bar_away(monkeypatch):
    on_a_terminal(monkeypatch)
    with pytest.raises(KeyError):
        for item in tracked([1, 2], "Reading"):
            raise KeyError(item)
    assert not progress._showing


def test_what_is_printed_meanwhile_still_reaches_a_pipe(monkeypatch):
    on_a_terminal(monkeypatch)
    monkeypatch.setattr("sys.stdout", pipe := io.StringIO())
    for item in tracked([1, 2], "Folds"):
        print(item)
    assert pipe.getvalue() == "1\n2\n"


def test_without_a_terminal_nothing_is_written(capsys):
    assert list(tracked([1, 2], "Reading")) == [1, 2]
    assert capsys.readouterr() == ("", "")
