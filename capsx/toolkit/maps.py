"""Enlarging and blurring maps, and cutting an image into the regions that a map weighs."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional as F

from capsx.core.architecture import Architecture, CellCentres
from capsx.core.axes import input_noun
from capsx.core.errors import NotApplicable
from capsx.core.options import in_range
from capsx.toolkit.cells.aiming import offsets_of
from capsx.toolkit.cells.measuring import Layer, capsule_grids, cell_places
from capsx.toolkit.cells.places import CellPlaces, on_centres, stretched_over
from capsx.toolkit.feature_grids import FeatureGrid
from capsx.toolkit.trunk_traces import trunk_grids

#: By default a signal's map is blurred by its length over this.
_SIGMAS_IN_A_SIGNAL = 256
_Places = Sequence[CellPlaces | None]


def upsample(
    grids: Tensor,
    size: tuple[int, ...] | Architecture,
    centres: CellCentres | None = None,
    *,
    layer: Layer | None = None,
    images: Tensor | None = None,
    centred: bool = False,
) -> Tensor:
    """Enlarge grids bilinearly to an image's size.

    The grid of a signal or a volume is stretched evenly over it, in the order of its axes, or put
    on `centres`. Nothing is measured there, so `centred` needs a model that declares its own.

    Args:
        grids: (B, K, *G).
        size: the image's height and width. For a grid of a model's own, give the model. The grid
            is then stretched over what its layers were given, through any crop, padding, flip,
            warp or reordering. Pixels that they were not given get the map's lowest value.
        centres: the pixels on which the cells sit; by default the grid is stretched.
        layer: a capsule layer's name, or one of `trunk_grids`. By default it is the first capsule
            layer of the grids' size, or else the trunk's grids of that size.
        images: (B, C, H, W), which a model needs if it moves its cells by what it sees.
        centred: put each of a model's cells on the middle of its field, and do not stretch.

    Returns:
        (B, K, *size).

    Raises:
        NotApplicable: the model's cells cannot be placed on the image.

    Examples:
        >>> upsample(torch.tensor([[[[0.0, 4.0]]]]), (1, 4))
        tensor([[[[0., 1., 3., 4.]]]])
    """
    sides = size.input_shape[1:] if isinstance(size, Architecture) else size
    if len(sides) != 2:
        if centred and centres is None and isinstance(size, Architecture):
            centres = _declared_centres(size, layer)
        return _interpolated(grids, sides, centres)
    cells = (grids.shape[-2], grids.shape[-1])
    if isinstance(size, Architecture):
        if centres is None and cells != (1, 1):
            layer = layer or _layer_of_size(size, cells)
            return _by_image(partial(_draw, size, layer, centred), size, [grids], [layer], images)[
                0
            ]
        size = size.input_shape[1:]
    height, width = size
    return on_centres(grids, (height, width), centres or stretched_over((height, width), cells))


def _declared_centres(model: Architecture, layer: Layer | None) -> CellCentres:
    name = layer or next(iter(model.centres), None)
    if not isinstance(name, str) or name not in model.centres:
        raise NotApplicable(
            f"The model does not say where in a {input_noun(model.num_axes)} the cells of this "
            "layer look. Use align=stretch."
        )
    return model.centres[name]


def _interpolated(grids: Tensor, size: tuple[int, ...], centres: CellCentres | None) -> Tensor:
    """Linearly along each axis. Beyond the outer cells their values hold, exactly."""
    if grids.ndim != 2 + len(size):
        raise NotApplicable(
            f"A grid of {' x '.join(map(str, grids.shape[2:]))} cannot be stretched over a "
            f"{input_noun(len(size))}. Use a method that needs no grid, such as vote-map."
        )
    for axis, side in enumerate(size):
        cells = grids.shape[2 + axis]
        step = centres.step[axis] if centres else side / cells
        first = centres.first[axis] if centres else (step - 1) / 2
        places = ((torch.arange(side, device=grids.device) - first) / step).clamp(0, cells - 1)
        lower, upper = (
            grids.index_select(2 + axis, each.long()) for each in (places.floor(), places.ceil())
        )
        grids = lower.lerp(
            upper, places.frac().to(grids).reshape(-1, *[1] * (len(size) - 1 - axis))
        )
    return grids


def upsample_as_measured(
    grids: Sequence[Tensor],
    model: Architecture,
    layers: Sequence[FeatureGrid],
    images: Tensor | None = None,
) -> list[Tensor]:
    """As `upsample`, for (B, K, h, w) values of each of some `trunk_grids`, but without a shift.

    Each cell is put where it looks: on the middle of its field, plus an offset that is measured
    with these weights. The interpolation is bicubic, so that a peak may lie between cells. All but
    the coarsest grid lose the checkerboard that a later stride leaves in their gradients.
    """
    on_grey = [
        _known(layer, each) for layer, each in zip(layers, cell_places(model, layers), strict=True)
    ]
    offsets = [torch.zeros(2)] * len(layers)
    if not any(places.varies for places in on_grey):  # or else a spot would move the cells
        offsets = offsets_of(model, dict(zip(layers, on_grey, strict=True)))
    fewest = min(math.prod(layer.size) for layer in layers)

    def draw(values: Sequence[Tensor], found: _Places) -> list[Tensor]:
        maps = []
        for cells, layer, places, offset in zip(values, layers, found, offsets, strict=True):
            moved, is_finer = _known(layer, places).moved(offset), math.prod(layer.size) > fewest
            # Each sign is drawn alone, or else a negative cell's ripples would count as evidence.
            parts = torch.cat([cells.relu(), (-cells).relu()])
            drawn = moved.draw(parts, centred=True, cubic=True, evened=is_finer).relu()
            maps.append(torch.sub(*drawn.chunk(2)))
        return maps

    return _by_image(draw, model, grids, layers, images)


def _layer_of_size(model: Architecture, cells: tuple[int, int]) -> Layer:
    if named := [name for name, size in capsule_grids(model).items() if size == cells]:
        return named[0]
    layers = [grid for grid in trunk_grids(model) if grid.size == cells]
    if not layers:
        raise _unplaced(f"a grid of {cells[0]} x {cells[1]}")
    *others, last = cell_places(model, layers)
    if not all(places and places.is_like(last) for places in others):
        raise NotApplicable(
            f"The model's grids of {cells[0]} x {cells[1]} lie in different places. The explainer "
            "must tell upsample which is meant, with layer=."
        )
    return layers[-1]


def _unplaced(what: str) -> NotApplicable:
    return NotApplicable(
        f"The cells of {what} cannot be placed on the image. Use a method that needs no grid, such "
        "as vote-map or occlusion."
    )


def _known(layer: Layer, places: CellPlaces | None) -> CellPlaces:
    if places is None:
        raise _unplaced(f"the layer {layer}")
    return places


def _draw(
    model: Architecture, layer: Layer, centred: bool, values: Sequence[Tensor], found: _Places
) -> list[Tensor]:
    (cells,), (places,) = values, found
    declared = model.centres.get(layer) if isinstance(layer, str) else None
    if declared and (places is None or (centred and places.is_plain)):
        return [upsample(cells, model.input_shape[1:], declared if centred else None)]
    return [_known(layer, places).draw(cells, centred)]


def _by_image(
    draw: Callable[[Sequence[Tensor], _Places], list[Tensor]],
    model: Architecture,
    grids: Sequence[Tensor],
    layers: Sequence[Layer],
    images: Tensor | None,
) -> list[Tensor]:
    """Draw the whole batch at once, or one image at a time if each may have places of its own."""
    on_grey = cell_places(model, layers)
    if not any(places and places.varies for places in on_grey):
        return draw(grids, on_grey)
    if images is None:
        _check_that_cells_stay(model, layers, on_grey)
        return draw(grids, on_grey)
    maps = [
        draw([each[index : index + 1] for each in grids], cell_places(model, layers, image))
        for index, image in enumerate(images)
    ]
    return [torch.cat(of_layer) for of_layer in zip(*maps, strict=True)]


def _check_that_cells_stay(model: Architecture, layers: Sequence[Layer], on_grey: _Places) -> None:
    noise = torch.rand(model.input_shape, generator=torch.Generator().manual_seed(0))
    corner = torch.zeros_like(noise)
    corner[:, : noise.shape[1] // 3, : noise.shape[2] // 3] = 1
    for image in (noise, corner, 1 - corner):
        for one, other in zip(on_grey, cell_places(model, layers, image), strict=True):
            if one and not one.is_like(other):
                raise NotApplicable(
                    "The model moves its cells by what it sees, so they cannot be placed without "
                    "the images. The explainer must give them to upsample, as images=batch.images."
                )


def checked_sigma(sigma: float) -> float:
    """Return `sigma`, a plugin's option for `blur`, once it is known to be usable.

    Raises:
        CapsxError: it is not a number from 0 to 1000.
    """
    return in_range("sigma", sigma, 0.0, 1000.0)


def blur(maps: Tensor, sigma: float | None = None) -> Tensor:
    """Return (B, *S) maps blurred by a Gaussian whose standard deviation is `sigma` pixels.

    The Gaussian is cut at 3 sigma, and the edge pixels are repeated. A signal's ends are mirrored,
    which keeps its sum. A sigma of 0 changes nothing. By default it is 1, or for a signal a 256th
    of its length if that is more.

    Examples:
        >>> blur(torch.tensor([[[0.0, 1.0, 0.0]]]), sigma=1.0).round(decimals=2)
        tensor([[[0.2400, 0.4000, 0.2400]]])
    """
    is_signal = maps.ndim == 2
    if sigma is None:
        sigma = max(1.0, maps.shape[1] / _SIGMAS_IN_A_SIGNAL) if is_signal else 1.0
    if sigma < 1e-3:
        return maps
    radius = math.ceil(3 * sigma)
    offsets = torch.arange(-radius, radius + 1, device=maps.device)
    kernel = (-(offsets.to(maps.dtype) ** 2) / (2 * sigma**2)).softmax(dim=0)
    if is_signal:  # it may be too long for a matrix of its length squared
        length = maps.shape[1]
        places = torch.arange(-radius, length + radius, device=maps.device) % (2 * length)
        padded = maps[:, None].index_select(2, places.minimum(2 * length - 1 - places))
        return F.conv1d(padded, kernel[None, None])[:, 0]

    def matrix(pixels: int) -> Tensor:
        sources = (torch.arange(pixels, device=maps.device)[:, None] + offsets).clamp(0, pixels - 1)
        return maps.new_zeros(pixels, pixels).scatter_add(1, sources, kernel.expand(pixels, -1))

    return along_axes(maps, [matrix(side) for side in maps.shape[1:]])


def along_axes(values: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Multiply each of the last axes of `values` by its own (..., new size, old size) matrix.

    Examples:
        >>> along_axes(torch.ones(1, 2, 3), [torch.ones(1, 2), torch.ones(1, 3)])
        tensor([[[6.]]])
    """
    if len(matrices) == 1:
        return (values[..., None, :] @ matrices[0].mT)[..., 0, :]
    if len(matrices) == 3:  # each matrix serves all the slices across it
        matrices = [each if each.ndim == 2 else each[..., None, :, :] for each in matrices]
    *others, last = matrices
    for axis, matrix in enumerate(others, start=-len(matrices)):
        values = (matrix @ values.movedim(axis, -2)).movedim(-2, axis)
    return values @ last.mT


def superpixels(image: Tensor, segments: int) -> Tensor:
    """Cut a (C, H, W) image into about `segments` regions of like colour, by SLIC.

    Paper: <https://doi.org/10.1109/TPAMI.2012.120>

    Returns:
        (H, W) region numbers, from 0 with no gaps.

    Examples:
        >>> superpixels(torch.zeros(1, 8, 8), 4).unique()
        tensor([0, 1, 2, 3])
    """
    from skimage.segmentation import slic  # slow to import, and few plugins need it

    pixels = rearrange(image.detach(), "c h w -> h w c").cpu().double().numpy()
    regions = slic(pixels, segments, compactness=0.5, convert2lab=False, start_label=0)
    return torch.from_numpy(regions).unique(return_inverse=True)[1].to(image.device)
