"""Experiments that tell which batches a model takes, and whether it mixes their images."""

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from capsx.adapt.detect.recording import agree
from capsx.adapt.findings import Finding
from capsx.adapt.run.wrapped import Wrapped
from capsx.runtime.seeding import seeded_with_numpy

#: Tolerances. A row that keeps its place in a batch of the same size is rounded the same way.
_SAME_PLACE, _REPEATED, _OTHER_PLACE, _OTHER_SIZE = 2e-6, 1e-5, 1e-3, 1e-2


def detect_batching(model: Wrapped, images: Tensor) -> None:
    """From a batch that is known to work, find the safe way to run any other."""
    with torch.no_grad():
        if _is_plainly_sound(model, images):
            return
        with _fixed_seed(images):
            first, again = _read(model, images), _read(model, images)
        steady = {name for name in first if agree(again[name], first[name], _REPEATED)}
        if "scores" not in steady:
            model.findings.add(Finding.UNREPEATABLE)
        if _mixes_images(model, images) or ("scores" in steady and _tells_rows(model, images)):
            model.findings.add(Finding.BATCH_DEPENDENCE)
            steady &= {"primary"}
        _detect_sizes(model, images, steady)
    model.caller.one_at_a_time = Finding.BATCH_DEPENDENCE in model.findings


def _is_plainly_sound(model: Wrapped, images: Tensor) -> bool:
    """Whether three images give the same in any company. It costs 11 single-image passes."""
    three = torch.stack([images[0], images[-1].flip(-1), _unlike(images[0])])
    paired: dict[int, Tensor] = {}  # the scores of the first pair
    expected: dict[tuple[int, str], Tensor] = {}
    with _fixed_seed(images):
        for batch in ([0, 1], [0, 2], [2, 1], [0], [1, 2, 0, 1]):
            try:
                found = _read(model, three[batch])
            except Exception:  # the model's own error: it cannot take this batch
                return False
            for row, image in enumerate(batch):
                scores = found["scores"][row]
                is_in_place = len(batch) == 2 and image == row
                if is_in_place and not agree(scores, paired.setdefault(row, scores), _SAME_PLACE):
                    return False
                for name, values in found.items():
                    known = expected.setdefault((image, name), values[row])
                    if not agree(values[row], known, _OTHER_PLACE):
                        return False
    return True


def _mixes_images(model: Wrapped, images: Tensor) -> bool:
    """Whether any row's scores change with any other row, while chance is held still.

    A row keeps its place, and so its random numbers. Any two rows differ in a bit of their indices,
    so replacing the rows on either side of each bit tries every pair.
    """

    def scores(batch: Tensor, on_a_copy: bool) -> Tensor:
        with _fixed_seed(images):
            return (copy.deepcopy(model) if on_a_copy else model)(batch)

    # A model that remembers earlier calls, or has a generator of its own, repeats only as a copy.
    for on_a_copy in (False, True):
        expected = scores(images, on_a_copy)
        if agree(scores(images, on_a_copy), expected, _SAME_PLACE / 2):
            break
    else:
        return False
    rows = torch.arange(len(images), device=images.device)
    for bit in range((len(images) - 1).bit_length()):
        for side in (0, 1):
            kept = (rows >> bit) % 2 == side
            found = scores(
                images.where(kept.view(-1, *[1] * (images.ndim - 1)), _unlike(images)), on_a_copy
            )
            if not agree(found[kept], expected[kept], _SAME_PLACE):
                return True
    return False


def _tells_rows(model: Wrapped, images: Tensor) -> bool:
    """Whether an image's scores depend on its place in the batch."""
    with _fixed_seed(images):
        scores = model(_copies(images, len(images)))
    return not agree(scores, scores[:1].expand_as(scores), _OTHER_PLACE)


def _detect_sizes(model: Wrapped, images: Tensor, steady: set[str]) -> None:
    """A batch size works if the model runs, and what is `steady` stays as it was."""
    caller, count = model.caller, len(images)
    with _fixed_seed(images):
        expected = _read(model, _copies(images, count))

    def works(number: int) -> bool:
        try:
            with _fixed_seed(images):
                found = _read(model, _copies(images, number))
        except Exception:  # the model's own error: it cannot take this batch
            return False
        return all(agree(found[name][0], expected[name][0], _OTHER_SIZE) for name in steady)

    if not (works(2) and works(count + 1)):
        model.findings.add(Finding.FIXED_BATCH)
        caller.smallest_batch, caller.fixed_batch = count, True
    elif not works(1):
        model.findings.add(Finding.LOST_BATCH_AXIS)
        caller.smallest_batch = 2


def _read(model: Wrapped, images: Tensor) -> dict[str, Tensor]:
    """All that capsx reads of the model, by name."""
    trace = model.trace(images, frozen="frozen" in model.provides)
    capsules = {} if trace.capsules is None else {"capsules": trace.capsules}
    return {"scores": trace.scores, **trace.layers, **capsules}


def _copies(images: Tensor, number: int) -> Tensor:
    return images[:1].repeat_interleave(number, dim=0)


def _unlike(images: Tensor) -> Tensor:
    """Images of another pattern, brightness and range."""
    return (1 - images) / 2


@contextmanager
def _fixed_seed(images: Tensor) -> Iterator[None]:
    """Torch's, NumPy's and Python's generators start alike, and are restored afterwards."""
    with seeded_with_numpy(0, images.device):
        state = random.getstate()
        random.seed(0)
        try:
            yield
        finally:
            random.setstate(state)
