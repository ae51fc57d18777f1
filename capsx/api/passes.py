"""The one streaming pass of a model over images.

It owns the batch size, halving it when memory runs out, the device, the progress bar, and giving
each image to the model of its fold.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from capsx.api.fold_models import FoldModels
from capsx.api.plugin_calls import checked_scores
from capsx.core import Architecture, CapsxError, Dataset, ImageBatch
from capsx.core.options import in_range
from capsx.runtime.devices import BatchLimit
from capsx.runtime.feature_store import working_on
from capsx.runtime.modes import evaluating
from capsx.runtime.pass_size import pass_size
from capsx.runtime.progress import progress_bar

BATCH_SIZE = 64
LARGEST_BATCH_SIZE = 2**20


class Rows(Protocol):
    """Images that can be read a few at a time, such as a tensor or `Inputs`."""

    def __len__(self) -> int: ...

    def __getitem__(self, indices: list[int], /) -> Tensor: ...


def stream(
    models: Architecture | FoldModels,
    images: Dataset | Rows,
    work: Callable[[Architecture, ImageBatch], Any],
    indices: Sequence[int] | np.ndarray | Tensor | None = None,
    *,
    collect: Callable[[Any], None] | None = None,
    title: str = "Running the model",
    batch_size: int = BATCH_SIZE,
    seed: int = 0,
    gradients: bool = False,
    device: torch.device | str = "cpu",
) -> Any:
    """Call `work(model, batch)` on every batch, with the model in eval mode and float32.

    Args:
        models: one model, or those of folds.
        images: what already suits the models. Only a batch of them is in memory at a time.
        work: returns a tensor with a row for each image, or a dict of such tensors. It is called
            again on fewer images if memory runs out, so it must not add to any total itself.
        indices: the images to go through; by default all.
        collect: takes each result of `work`, which may then be anything, to keep running totals.
        title: of the progress bar.
        batch_size: the most images in one call.
        seed: for torch's global generator, which is put back afterwards.
        gradients: whether autograd is on.
        device: where the joined result is put.

    Returns:
        The results joined in the order of `indices`, or None with `collect`.
    """
    in_range("batch_size", batch_size, 1, LARGEST_BATCH_SIZE)
    chosen = np.arange(len(images)) if indices is None else np.asarray(indices, dtype=np.int64)
    folds = models if isinstance(models, FoldModels) else FoldModels.single(models, len(images))
    shares, joined, done = list(folds.shares(chosen)), None, 0
    with progress_bar(title if len(chosen) > 1 else None, len(chosen)) as update:
        for model, places in shares:
            with evaluating(model, seed) as ready, torch.set_grad_enabled(gradients):
                fold = int(folds.of_image[chosen[places[0]]])
                for count, result in _passes(ready, fold, images, chosen[places], work, batch_size):
                    if collect:
                        collect(result)
                    else:
                        if joined is None:
                            joined = _room_for(result, len(chosen), device)
                        _write(joined, slice(done, done + count), result)
                    done += count
                    update(done)
    if joined is None or len(shares) == 1:
        return joined
    return _reordered(joined, np.concatenate([places for _, places in shares]).argsort().tolist())


def class_scores(
    models: Architecture | FoldModels,
    images: Dataset | Rows,
    indices: Sequence[int] | np.ndarray | Tensor | None = None,
    **options: Any,
) -> Tensor:
    """(N, J) checked scores on the CPU. The options are those of `stream`."""
    return stream(models, images, batch_scores, indices, **options)


def batch_scores(model: Architecture, batch: ImageBatch) -> Tensor:
    return checked_scores(model(batch.images), model, len(batch.images)).float()


def _passes(
    model: Architecture,
    fold: int,
    images: Dataset | Rows,
    indices: np.ndarray,
    work: Callable[[Architecture, ImageBatch], Any],
    batch_size: int,
) -> Iterator[tuple[int, Any]]:
    """For each pass of one model, its number of images and its result."""
    limit = BatchLimit(pass_size(model, batch_size))

    def run(block: Tensor, pixels: Tensor, labels: Tensor | None, rows: slice) -> tuple[int, Any]:
        batch = ImageBatch(
            images=pixels[rows].to(model.device, copy=True),  # the work may write in them
            indices=block[rows],
            labels=None if labels is None else labels[rows],
            fold=fold,
            batch_size=limit.size,
        )
        with working_on(pixels[rows], len(images)):
            return len(batch.indices), work(model, batch)

    # Files decode faster together, so several passes' images are read at once.
    for block in torch.from_numpy(indices).split(batch_size - batch_size % limit.size):
        yield from limit.over(len(block), partial(run, block, *_read(images, block.tolist())))


def _read(images: Dataset | Rows, indices: list[int]) -> tuple[Tensor, Tensor | None]:
    if isinstance(images, Dataset):
        pixels, labels = images.batch(indices)
        return pixels, labels if images.labelled else None
    return take_rows(images, indices), None


def take_rows(images: Any, indices: list[int]) -> Any:
    """`images[indices]`. Consecutive rows of a tensor or an array need no copy and no upload."""
    are_consecutive = indices == list(range(indices[0], indices[-1] + 1))
    if are_consecutive and isinstance(images, Tensor | np.ndarray):
        return images[indices[0] : indices[-1] + 1]
    return images[indices]


def _room_for(result: Any, count: int, device: torch.device | str) -> Any:
    """Made once: small results that are kept between large batches stop the heap from shrinking."""
    if isinstance(result, Mapping):
        return {name: _room_for(values, count, device) for name, values in result.items()}
    return torch.empty(count, *result.shape[1:], dtype=result.dtype, device=device)


def _write(joined: Any, rows: slice, result: Any) -> None:
    if isinstance(joined, Mapping):
        for name, values in joined.items():
            _write(values, rows, result[name])
    elif result.shape != joined[rows].shape:
        raise CapsxError(
            f"A batch's result has the shape {tuple(result.shape)}, not {tuple(joined[rows].shape)}. "
            "It must have a row for each image, of the same shape in every batch."
        )
    else:
        joined[rows] = result.detach().to(joined.device)


def _reordered(joined: Any, order: list[int]) -> Any:
    if isinstance(joined, Mapping):
        return {name: _reordered(values, order) for name, values in joined.items()}
    return joined[order]
