"""Experiments on a wrapped model: how it takes batches, whether it freezes, where it looks."""

import torch
from torch import Tensor

from capsx.adapt.findings import Finding
from capsx.adapt.record.graph import Node
from capsx.adapt.run.wrapped import Wrapped
from capsx.core import CellCentres
from capsx.runtime.seeding import seeded


def _same(first: Tensor, second: Tensor, tolerance: float) -> bool:
    first, second = first.nan_to_num(0), second.nan_to_num(0)
    return first.shape == second.shape and bool(
        (first - second).abs().max() <= tolerance * second.abs().max()
    )


def _first_row(model: Wrapped, images: Tensor, steady: bool) -> list[Tensor]:
    """What capsx reads of the first image. If that is not `steady`, only the primary layer."""
    with seeded(0), torch.no_grad():
        trace = model.trace(images, frozen="frozen" in model.provides)
    later = [trace.scores, trace.capsules] if steady else []
    return [values[0] for values in (*trace.layers.values(), *later) if values is not None]


def settle_batching(model: Wrapped, images: Tensor) -> None:
    """From a batch that is known to work, find the safe way to run any other."""
    runner, count = model.runner, len(images)

    def copies(number: int) -> Tensor:
        return images[:1].expand(number, -1, -1, -1)

    with torch.no_grad():
        with seeded(0):
            mixed, again = model(images), model(images)
        with seeded(0):
            unmixed = model(copies(count))
    if not _same(mixed, again, 1e-5):
        model.findings.add(Finding.UNREPEATABLE)
    elif not _same(mixed[0], unmixed[0], 2e-6):
        model.findings.add(Finding.BATCH_DEPENDENCE)

    steady = not model.findings & {Finding.UNREPEATABLE, Finding.BATCH_DEPENDENCE}
    expected = _first_row(model, copies(count), steady)

    def works(number: int) -> bool:
        try:
            found = _first_row(model, copies(number), steady)
        except Exception:  # the model's own error: it cannot take this batch
            return False
        return all(_same(a, b, 1e-2) for a, b in zip(found, expected, strict=True))

    if not (works(2) and works(count + 1)):
        model.findings.add(Finding.FIXED_BATCH)
        runner.least_batch, runner.fixed_batch = count, True
    elif not works(1):
        model.findings.add(Finding.LOST_BATCH_AXIS)
        runner.least_batch = 2
    runner.alone = Finding.BATCH_DEPENDENCE in model.findings


def holds_without_change(model: Wrapped, images: Tensor) -> bool:
    """Holding must change gradients only."""
    try:
        with torch.no_grad(), seeded(0):
            held = model.trace(images, frozen=True).scores
    except Exception:  # the taps do not fit this pass
        return False
    with torch.no_grad(), seeded(0):
        return _same(held, model.trace(images).scores, 1e-3)


def is_nan_on_black(model: Wrapped) -> bool:
    black = torch.zeros(1, *model.input_shape, requires_grad=True)
    scores = model(black)
    (gradient,) = torch.autograd.grad(scores.sum(), black)
    return not (scores.isfinite().all() and gradient.isfinite().all())


def freezes_exactly(model: Wrapped, image: Tensor, routing: list[Node]) -> bool:
    """Held rightly, a length is the sum of its primary capsules' terms and those of any biases."""
    biases = list({p for node in routing if node.name in ("add", "iadd") for p in node.parameters})
    for bias in biases:
        bias.requires_grad_()
    trace = model.trace(image.clone().requires_grad_(), frozen=True)
    score, sources = trace.scores.max(), [trace.layers["primary"], *biases]
    gradients = torch.autograd.grad(score, sources, materialize_grads=True)
    total = sum(
        (source * gradient).sum() for source, gradient in zip(sources, gradients, strict=True)
    )
    for bias in biases:
        bias.requires_grad_(False)
    return _same(torch.as_tensor(total).detach(), score.detach(), 1e-3)


def measure_centres(model: Wrapped) -> CellCentres | None:
    """From the pixels that reach the first, second, last but one and last cells."""
    with seeded(0):
        images = torch.rand(2, *model.input_shape).requires_grad_()
        primary = model.primary(images)
        primary = primary * torch.rand(primary.shape)
    first, step = [], []
    for axis in (-2, -1):
        cells, pixels = primary.shape[axis], images.shape[axis]
        spans = []
        for cell in (0, min(1, cells - 1), max(cells - 2, 0), cells - 1):
            (gradient,) = torch.autograd.grad(
                primary.select(axis, cell).sum(), images, retain_graph=True
            )
            seen = gradient.movedim(axis, 0).flatten(1).any(dim=1).nonzero()[:, 0].tolist() or [0]
            spans.append((seen[0], seen[-1]))
        # Padding cuts a field off at the image's edge, so only the inner ends are used.
        stride = max(spans[1][1] - spans[0][1], spans[3][0] - spans[2][0])
        if stride <= 0 or spans[3][0] == 0 or spans[0][1] == pixels - 1:
            return None
        first.append((spans[3][0] - stride * (cells - 1) + spans[0][1]) / 2)
        step.append(float(stride))
    return CellCentres((first[0], first[1]), (step[0], step[1]))
