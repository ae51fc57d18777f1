"""Time and peak memory at ten times the work. Each size runs in a process of its own.

Usage: python benchmarks/speed/scaling.py MODEL DATASET
"""

import multiprocessing
import resource
import sys
import tempfile
import time
import warnings

import capsx


def measure(path: str, name: str, work: str, scale: int) -> tuple[float, float]:
    warnings.simplefilter("ignore")
    model, images = capsx.load(path), 500 * scale if work == "rank: images" else 640
    data = capsx.dataset(name, split="test", limit=images)
    limit, metrics = (32 * scale, 1) if work == "benchmark: images" else (32, scale)
    marks = []

    class Clock:
        """Leaves out start-up and the report, which do not grow with the work."""

        @capsx.hookimpl
        def capsx_task_finished(self) -> None:
            marks.append(time.perf_counter())

    capsx.register("hook", "clock", Clock())
    if work == "rank: images":
        capsx.rank(model, capsx.dataset(name, split="test", limit=10))  # imports happen here
        marks.append(time.perf_counter())
        capsx.rank(model, data)
        marks.append(time.perf_counter())
    else:
        # Levels of grey this close are different cells of equal cost.
        cells = [{"name": "deletion", "steps": 4, "baseline": [n / 100 for n in range(metrics)]}]
        with tempfile.TemporaryDirectory() as out:
            capsx.benchmark(
                out=out, models=[model], datasets=[data], explainers=[], metrics=cells, limit=limit
            )
    return marks[-1] - marks[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(path: str, name: str) -> None:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for work in ("rank: images", "benchmark: images", "benchmark: cells"):
            small, large = (pool.apply(measure, (path, name, work, scale)) for scale in (1, 10))
            print(
                f"{work} x 10: time x {large[0] / small[0]:.1f}, peak memory x {large[1] / small[1]:.2f}"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
