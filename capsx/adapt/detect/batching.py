"""Experiments that tell which batches a model takes, and whether it mixes their images."""

import torch
from torch import Tensor

from capsx.adapt.detect.comparing import agree
from capsx.adapt.findings import Finding
from capsx.adapt.run.wrapped import Wrapped
from capsx.runtime.seeding import seeded


def _first_row(model: Wrapped, images: Tensor, steady: bool) -> list[Tensor]:
    """What capsx reads of the first image: just the primary layer, unless scores are `steady`."""
    with seeded(0), torch.no_grad():
        trace = model.trace(images, frozen="frozen" in model.provides)
    later = [trace.scores, trace.capsules] if steady else []
    return [values[0] for values in (*trace.layers.values(), *later) if values is not None]


def settle_batching(model: Wrapped, images: Tensor) -> None:
    """From a batch that is known to work, find the safe way to run any other."""
    caller, count = model.caller, len(images)

    def copies(number: int) -> Tensor:
        return images[:1].expand(number, -1, -1, -1)

    with torch.no_grad():
        with seeded(0):
            mixed, again = model(images), model(images)
        with seeded(0):
            unmixed = model(copies(count))
    if not agree(mixed, again, 1e-5):
        model.findings.add(Finding.UNREPEATABLE)
    elif not agree(mixed[0], unmixed[0], 2e-6):
        model.findings.add(Finding.BATCH_DEPENDENCE)

    steady = not model.findings & {Finding.UNREPEATABLE, Finding.BATCH_DEPENDENCE}
    expected = _first_row(model, copies(count), steady)

    def works(number: int) -> bool:
        try:
            found = _first_row(model, copies(number), steady)
        except Exception:  # the model's own error: it cannot take this batch
            return False
        return all(agree(a, b, 1e-2) for a, b in zip(found, expected, strict=True))

    if not (works(2) and works(count + 1)):
        model.findings.add(Finding.FIXED_BATCH)
        caller.smallest_batch, caller.fixed_batch = count, True
    elif not works(1):
        model.findings.add(Finding.LOST_BATCH_AXIS)
        caller.smallest_batch = 2
    caller.one_at_a_time = Finding.BATCH_DEPENDENCE in model.findings
