"""Where in the image each cell of the primary capsules' grid looks."""

import torch
from torch import Tensor

from capsx.adapt.record.graph import Graph
from capsx.adapt.record.positions import cell_line, positions_in
from capsx.adapt.run.primary_layout import Layout
from capsx.adapt.run.wrapped import Wrapped
from capsx.core import CellCentres
from capsx.runtime.seeding import seeded


def detect_centres(model: Wrapped, graph: Graph) -> None:
    """Give the model its cells' centres, or the reason why it has none."""
    model.lacks["receptive-fields"] = "its cells could not be followed to an even grid on the image"
    if model.layout and model.layout.places.shape[2:] != (1, 1):
        centres = _follow_centres(graph, model.layout) or _measure_centres(model)
        if centres:
            model.centres["primary"] = centres


def _follow_centres(graph: Graph, layout: Layout) -> CellCentres | None:
    """The centres, from the kernels, strides and padding that were recorded. This runs no pass."""
    node = next((node for node in graph.nodes if node.tap == layout.tap), None)
    if node is None:
        return None
    lines = []
    for axis in (-2, -1):
        positions = positions_in(node, graph, axis)
        if positions is None:
            return None
        line = cell_line(layout.read(positions, graph.batch)[0], axis)
        if line is None:
            return None
        lines.append(line)
    (top, row_step), (left, column_step) = lines
    return CellCentres((top, left), (row_step, column_step))


def _measure_centres(model: Wrapped) -> CellCentres | None:
    """The centres, from which pixels have a gradient, for code that the recording cannot follow."""
    with seeded(0):
        images = torch.rand_like(model.caller.grey_images(2)).requires_grad_()
        primary = model.primary(images)
        primary = primary * torch.rand(primary.shape).to(primary)  # so that gradients do not cancel
    down, across = _along(-2, primary, images), _along(-1, primary, images)
    if down is None or across is None:
        return None
    (top, row_step), (left, column_step) = down, across
    return CellCentres((top, left), (row_step, column_step))


def _along(axis: int, primary: Tensor, images: Tensor) -> tuple[float, float] | None:
    """The first cell's centre, and the step to the next, in pixels along one axis."""
    cells, pixels = primary.shape[axis], images.shape[axis]

    def pixels_seen(cell: int) -> list[int]:
        total = primary.select(axis, cell).sum()
        (gradient,) = torch.autograd.grad(total, images, retain_graph=True)
        return gradient.movedim(axis, 0).flatten(1).any(dim=1).nonzero()[:, 0].tolist() or [0]

    # Padding cuts a field off at the image's edge, so only the inner ends are used.
    first_end = max(pixels_seen(0))
    second_end = max(pixels_seen(min(1, cells - 1)))
    penultimate_start = min(pixels_seen(max(cells - 2, 0)))
    last_start = min(pixels_seen(cells - 1))
    stride = max(second_end - first_end, last_start - penultimate_start)
    if stride <= 0 or last_start == 0 or first_end == pixels - 1:
        return None
    first_start = last_start - stride * (cells - 1)
    # Fields that grow unevenly, as under windowed attention, give no stride.
    middle = cells // 2
    seen = pixels_seen(middle)
    expected = (max(first_start + stride * middle, 0), min(first_end + stride * middle, pixels - 1))
    if first_start > first_end or (min(seen), max(seen)) != expected:
        return None
    return (first_start + first_end) / 2, float(stride)
