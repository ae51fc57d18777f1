"""Giving the primary capsules' grid the axes of a signal or a volume, in their order."""

import torch
from torch import Tensor

from capsx.adapt.detect.primary.layouts import described
from capsx.adapt.record.graph import Node
from capsx.adapt.run.primary_layout import Layout
from capsx.adapt.run.wrapped import Wrapped

#: An axis of the grid runs along one of the input if its ends look at places this share apart.
_LEAST_SHIFT = 0.05


def aligned_layout(model: Wrapped, node: Node, images: Tensor, is_given: bool) -> Layout:
    """The model's layout with one axis for each of the input's. Any other axis counts as types.

    A network may permute a volume, or convolve a signal in two axes of which only one is time.
    A grid that the user has given, or that has no gradient to be measured by, keeps its axes.
    """
    layout = model.layout
    assert layout
    places, own_axes = layout.places, layout.places.ndim - 2
    shifts = _shifts(model, images)
    #: For each axis of the input, that of `places`.
    along: dict[int, int] = {}
    for index in shifts.abs().flatten().argsort(descending=True).tolist():
        own, axis = divmod(index, model.num_axes)
        is_free = axis not in along and own + 2 not in along.values()
        if is_free and shifts[own, axis].abs() >= _LEAST_SHIFT:
            along[axis] = own + 2
            places = places.flip(own + 2) if shifts[own, axis] < 0 else places
    others = [own for own in range(2, places.ndim) if own not in along.values()]
    missing = [axis for axis in range(model.num_axes) if axis not in along]
    if own_axes == model.num_axes and (is_given or model.gradient_fault):
        along |= dict(zip(missing, others, strict=True))
        others = []
    grid = [places.shape[along[axis]] if axis in along else 1 for axis in range(model.num_axes)]
    places = places.permute(0, 1, *others, *(along[axis] for axis in sorted(along)))
    places = places.reshape(len(places), -1, *grid)
    if torch.equal(places, layout.places):
        return layout
    return described(node, layout.batch_axis, places)


def _shifts(model: Wrapped, images: Tensor) -> Tensor:
    """How far the view moves from the first cell to the last: (grid's axes, input's axes)."""
    assert model.layout
    grid = model.layout.places.shape[2:]
    shifts = torch.zeros(len(grid), model.num_axes)
    if model.gradient_fault or not model.layout.has_grid:
        return shifts
    images = images.clone().requires_grad_()
    capsules = model.primary(images)
    if not capsules.requires_grad:
        return shifts

    def centre(cells: Tensor) -> Tensor:
        noise = torch.randn(cells.shape, generator=torch.Generator().manual_seed(0))
        (gradient,) = torch.autograd.grad(cells, images, noise.to(cells), retain_graph=True)
        return _centre_of(gradient.cpu().double().nan_to_num(0, 0, 0).square().sum(dim=(0, 1)))

    for own in (own for own, size in enumerate(grid) if size > 1):
        shifts[own] = centre(capsules.select(own + 3, -1)) - centre(capsules.select(own + 3, 0))
    return shifts.nan_to_num(0)


def _centre_of(weights: Tensor) -> Tensor:
    """Their centre of mass, as a share of each axis."""
    centres = []
    for axis, size in enumerate(weights.shape):
        profile = weights.movedim(axis, 0).reshape(size, -1).sum(dim=1)
        centres.append((profile * torch.arange(size)).sum() / profile.sum() / size)
    return torch.stack(centres)
