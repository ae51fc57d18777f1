"""Cutting recordings into windows."""

from dataclasses import replace
from itertools import pairwise

from capsx.core.errors import CapsxError
from capsx.data.signals.signal import Signal

#: `split_by_time` cuts a recording into so many stretches, each of which is a group.
STRETCHES = 10
MAX_WINDOWS = 2_000_000


def windows_of(recording: Signal, window: int, hop: int, by_time: bool) -> list[Signal]:
    """Views of its values. With `by_time`, no window reaches from one stretch into the next."""
    if recording.length // hop > MAX_WINDOWS:
        raise CapsxError(f"{recording.place} would give over {MAX_WINDOWS:,} windows. Raise hop=.")
    whole_windows = recording.length // window
    count = min(STRETCHES, whole_windows) if by_time else 1
    # The bounds do not depend on the hop, so that a stretch is the same for training and testing.
    bounds = [part * whole_windows // count * window for part in range(count)]
    windows = []
    for first, end in pairwise([*bounds, recording.length]):
        group = f"{recording.group}, from {first}" if by_time else recording.group
        windows += [
            replace(recording, values=recording.values[:, start : start + window], group=group)
            for start in range(first, end - window + 1, hop)
        ]
    return windows
