"""The masks that a user gives as `masks=`, in any form and at any size."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from capsx.core.axes import input_noun
from capsx.core.errors import CapsxError
from capsx.core.preprocessing import Preprocessing, have_same_proportions
from capsx.core.source import Source
from capsx.data.masks.labels import marked_pixels
from capsx.data.masks.pairing import masks_in
from capsx.data.masks.reading import fitted, mask_name, read_marked
from capsx.data.tensors import as_tensor
from capsx.data.transforms.preprocessing import UserPreprocessing
from capsx.data.volumes.masks import read_volume_mask
from capsx.data.volumes.scans import scan_grid

_Size = tuple[int, ...]


class PlacedMask(NamedTuple):
    marked: Tensor  #: bool, with no axis of channels
    covers_original: bool  #: or else only the part that the model saw


def masks_for(masks: Any, sources: Sequence[Source], num_axes: int = 2) -> list[Any]:
    """For each image, its entry in `masks`. Nothing is read yet."""
    if isinstance(masks, str | os.PathLike) and Path(masks).expanduser().is_dir():
        return list(_in_folder(Path(masks).expanduser(), sources))
    is_one_array = isinstance(masks, Tensor | np.ndarray) and masks.ndim == num_axes
    if is_one_array or isinstance(masks, str | os.PathLike | Image.Image):
        masks = [masks]
    if not isinstance(masks, Tensor | np.ndarray | list | tuple) or getattr(masks, "ndim", 1) == 0:
        raise CapsxError(
            f"masks= must be shaped as the maps, a list or a folder, got {type(masks).__name__}."
        )
    if len(masks) != len(sources):
        raise CapsxError(
            f"masks= has {len(masks)} masks for {len(sources)} images. Give one for each."
        )
    return list(masks)


def _in_folder(folder: Path, sources: Sequence[Source]) -> list[list[Path]]:
    images = [Path(os.path.abspath(source.file)) for source in sources if source.file]
    if len(images) < len(sources):
        raise CapsxError(
            "A folder of masks is matched to the images by their files' names, and these images "
            "have none. Give masks= a list of files, in the images' order."
        )
    found = masks_in(folder, images).of_each(images)
    if missing := [image for image, masks in zip(images, found, strict=True) if not masks]:
        raise CapsxError(
            f"{folder} has no mask for {len(missing)} of the {len(images)} images, such as "
            f"{missing[0]}. Name each mask after its image, or give masks= a list of files."
        )
    return found


def at_input_size(mask: Any, source: Source, size: _Size) -> Tensor:
    """One entry of `masks_for`, cropped and resized as its image was."""
    marked, covers_original = placed(mask, source, size)
    if covers_original and source.preprocessing:
        return source.preprocessing.reframe_mask(marked)
    return marked


def placed(mask: Any, source: Source, size: _Size) -> PlacedMask:
    """One entry of `masks_for`, at the size of its original or at `size`, the model's input's."""
    if isinstance(mask, Tensor | np.ndarray):
        return _placed_array(mask, source, size)
    files = mask if isinstance(mask, list | tuple) and mask else [mask]
    original = _original_size(source)
    parts = [_placed_file(file, source, original, size) for file in files]
    if len({part.covers_original for part in parts}) > 1:
        raise CapsxError(f"The masks of {_image_name(source)} differ in their proportions.")
    union = torch.stack([part.marked for part in parts]).any(dim=0)
    return PlacedMask(union, parts[0].covers_original)


def without_soft_edges(mask: Any) -> Any:
    """An array that resizing has blurred is cut at half of its peak. Other masks are kept."""
    if isinstance(mask, Tensor | np.ndarray):
        values = as_tensor(mask, "Each of masks=")
        is_soft = values.is_floating_point() and ((values > 0) & (values < 1)).any()
        if is_soft and values.isfinite().all():
            return values >= values.max() / 2
    return mask


def _placed_array(mask: Tensor | np.ndarray, source: Source, size: _Size) -> PlacedMask:
    values = as_tensor(mask, "Each of masks=").cpu()
    if values.ndim == len(size) + 1 and 1 in (values.shape[0], values.shape[-1]):
        values = values.squeeze(0 if len(values) == 1 else -1)
    if source.extent is not None:
        _check_is_stored_upright(source)
    if values.shape != size and values.shape != (original := _original_size(source)):
        sizes = dict.fromkeys(each for each in (original, size) if each)
        raise CapsxError(
            f"The mask of {_image_name(source)} must be {' or '.join(map(str, sizes))}, but "
            f"masks= has {tuple(values.shape)}."
        )
    levels = (values.float() if values.is_floating_point() else values).numpy()
    if not np.isfinite(levels).all():
        raise CapsxError("Masks must be finite, but there is a NaN or an infinite value.")
    is_all_true = (levels == 1).all()  # unlike in a file, this can only be meant
    marked = levels == 1 if is_all_true else marked_pixels(levels, "One of masks=")
    return PlacedMask(torch.from_numpy(marked), values.shape != size)


def _check_is_stored_upright(source: Source) -> None:
    if source.file and not scan_grid(Path(source.file)).is_stored_upright:
        raise CapsxError(
            f"{source.file} was turned to RAS as it was read, and an array does not say whether "
            "it lies as the file does or as the map. Give masks= the mask's NIfTI file."
        )


def _placed_file(file: Any, source: Source, original: _Size | None, size: _Size) -> PlacedMask:
    if isinstance(file, str | os.PathLike):
        file = Path(file).expanduser()
    elif not isinstance(file, Image.Image):
        raise CapsxError(
            "Each of masks= must be a tensor, an array, a path or a Pillow image, got "
            f"{type(file).__name__}."
        )
    if isinstance(file, Path) and source.file and source.extent is not None:
        return PlacedMask(read_volume_mask([file], Path(source.file)), True)
    if len(size) != 2:
        raise CapsxError(
            f"{mask_name(file)} cannot be placed on this {input_noun(len(size))}, which has no "
            f"affine. Give masks= an array of {size} for it."
        )
    marked = read_marked(file)
    if marked.shape == size and not (original and have_same_proportions(size, original)):
        return PlacedMask(marked, False)
    if original:
        return PlacedMask(fitted(marked, original, mask_name(file), _image_name(source)), True)
    is_users = isinstance(source.preprocessing, UserPreprocessing)
    if is_users or getattr(source.preprocessing, "crop", None):
        raise CapsxError(
            f"{mask_name(file)} cannot be cropped as its image was, since a tensor does not tell "
            f"its original's size. Give the images as files, or the masks at {size}."
        )
    return PlacedMask(Preprocessing(1, size).reframe_mask(marked), False)


def _original_size(source: Source) -> _Size | None:
    if source.read is None:
        return None
    return tuple(source.read().shape[1:])


def _image_name(source: Source) -> str:
    return source.file or "an image"
