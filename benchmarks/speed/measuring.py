"""Time, peak memory and profiles of a piece of work, on any device."""

import argparse
import itertools
import os
import statistics
from collections.abc import Callable, Mapping

import torch
from torch.profiler import profile

from capsx.runner.environment import environment
from capsx.runtime.devices import clock, has_fast_bf16
from capsx.runtime.feature_store import forget_features

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs each start and stop

Work = Callable[[], object]


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    return arguments


def hardware(device: torch.device) -> str:
    about = {
        **environment(device),
        "bf16 in hardware": has_fast_bf16(device),
        "huge pages": os.environ.get("THP_MEM_ALLOC_ENABLE") == "1",
    }
    return "; ".join(f"{key}: {value}" for key, value in about.items())


def seconds(work: Work, device: torch.device) -> float:
    forget_features()  # or work that is repeated would skip a frozen trunk
    started = clock(device)
    work()
    return clock(device) - started


def median_seconds(
    works: Mapping[str, Work], device: torch.device, rounds: int
) -> dict[str, float]:
    """The works take turns, so that a slow spell of the machine hits them all. One round warms up."""
    times = [
        {name: seconds(work, device) for name, work in works.items()} for _ in range(rounds + 1)
    ]
    return {name: statistics.median(each[name] for each in times[1:]) for name in works}


def peak_megabytes(work: Work, device: torch.device) -> float:
    """The most that the work's own tensors hold at once. NaN on MPS, which does not say."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return (torch.cuda.max_memory_allocated(device) - before) / 2**20
    if device.type != "cpu":
        return float("nan")
    forget_features()
    with profile(profile_memory=True) as recorded:
        work()
    events = (e for e in recorded.profiler.kineto_results.events() if e.name() == "[memory]")
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return max(itertools.accumulate(changes, initial=0)) / 2**20


def busiest(work: Work, device: torch.device, count: int = 8) -> list[tuple[str, str, str]]:
    """The operations that take longest: name, first two input shapes, share of the time."""
    forget_features()
    with profile(record_shapes=True) as recorded:
        work()
    own = "self_device_time_total" if device.type == "cuda" else "self_cpu_time_total"
    events = [
        e for e in recorded.key_averages(True) if e.device_type == torch.autograd.DeviceType.CPU
    ]
    total = sum(getattr(event, own) for event in events)
    events.sort(key=lambda event: -getattr(event, own))
    return [
        (
            f"`{e.key}`",
            f"`{' '.join(map(str, e.input_shapes[:2]))}`",
            f"{getattr(e, own) / total:.0%}",
        )
        for e in events[:count]
    ]
