"""Run one capsx command, and write what each part of its work used to a JSON file.

Usage: python metered_command.py FILE.json COMMAND [OPTIONS]

Nothing is counted with torch's hooks, since capsx may treat a watched model differently.
"""

import json
import resource
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

#: The part for everything that has no part of its own, with the start of Python and the imports.
MAIN = ""
#: The analyses and explainers that these commands ran when their targets were set, in 0.2.
TARGETED_ANALYSES = {
    "classification",
    "duplicates",
    "routing",
    "viewpoint",
    "capsule-types",
    "robustness",
}
TARGETED_EXPLAINERS = {"auto", "grad-cam", "centre", "constant", "ink", "random", "mean-mask"}


class Meter:
    def __init__(self) -> None:
        self.parts: dict[str, Counter[str]] = defaultdict(Counter, {MAIN: Counter()})
        self._part, self._since = MAIN, 0.0
        self._lock = threading.Lock()  # files are decoded in threads

    def add(self, what: str, amount: Any) -> None:
        with self._lock:
            self.parts[self._part][what] += amount

    def switch_to(self, part: str) -> None:
        now = time.process_time()
        self.add("seconds", now - self._since)
        self._part, self._since = part, now

    @contextmanager
    def apart(self, name: str, targeted: set[str]) -> Iterator[None]:
        self.switch_to(MAIN if name in targeted else name)
        try:
            yield
        finally:
            self.switch_to(MAIN)

    def count(self, what: str, owner: Any, name: str, amount: Callable[..., int]) -> None:
        """At each call of `owner.name`, add the `amount` of its arguments."""
        original = getattr(owner, name)

        def counted(*args: Any, **kwargs: Any) -> Any:
            self.add(what, amount(*args))
            return original(*args, **kwargs)

        setattr(owner, name, counted)


def count_images_and_files(meter: Meter) -> None:
    from capsx.data.formats import pillow
    from capsx.toolkit import Trunk

    meter.count("images", Trunk, "_prepared", lambda _, images: len(images) * (not images.is_meta))
    meter.count("files", pillow, "read", lambda *_: 1)


def set_newer_analyses_apart(meter: Meter) -> None:
    from capsx.study.inspection.outcomes import Outcomes

    original = Outcomes.measure

    def measure(outcomes: Outcomes, name: str, *args: Any, **kwargs: Any) -> None:
        with meter.apart(name, TARGETED_ANALYSES):
            original(outcomes, name, *args, **kwargs)

    Outcomes.measure = measure


def set_newer_controls_apart(meter: Meter) -> None:
    from capsx.runner.execute.score_task import Score

    original = Score.run

    def run(task: Score, worker: Any) -> Iterator[Any]:
        with meter.apart(task.explainer.name, TARGETED_EXPLAINERS):
            written = list(original(task, worker))
        yield from written

    Score.run = run


def main(file: str, *arguments: str) -> None:
    from capsx.cli.main import main as capsx

    meter = Meter()
    count_images_and_files(meter)
    if arguments[0] == "inspect":
        set_newer_analyses_apart(meter)
    if arguments[0] == "benchmark":
        set_newer_controls_apart(meter)
    try:
        capsx(list(arguments))
    finally:
        meter.switch_to(MAIN)
        unit = 1 if sys.platform == "darwin" else 1024
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
        Path(file).write_text(json.dumps({"parts": meter.parts, "peak_bytes": peak}))


if __name__ == "__main__":
    main(*sys.argv[1:])
