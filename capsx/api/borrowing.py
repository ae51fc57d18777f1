"""Giving each image the map of another, for an explainer that has `borrows_from`."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from capsx.api.inputs import Inputs
from capsx.core import (
    ANY_AXES,
    Architecture,
    ArrayDataset,
    Batch,
    Explainer,
    Explanation,
    NotApplicable,
)
from capsx.core.seeds import derive_seed
from capsx.data.splits.splitter import grouped
from capsx.drawing.words import listed

_MOST_NAMED = 4


class Lenders:
    """Each class's images wait in a queue, so that all lend about equally often.

    A lender that served many images would tie their values together, and intervals count on those
    being independent.
    """

    def __init__(self, order: Iterable[int], classes: Sequence[int], units: Sequence[int]) -> None:
        """`order` has the indices of the images that may lend. The others are by index."""
        self._units = units
        self._queues: dict[int, deque[int]] = defaultdict(deque)
        for index in order:
            self._queues[classes[index]].append(index)
        for queue in self._queues.values():
            queue.rotate(-1)  # each image borrows from the next, and no two just swap

    def next_for(self, index: int, target: int) -> int | None:
        """The first in the queue of `target` that is of another unit than this image, if any is."""
        queue, unit = self._queues[target], self._units[index]
        lender = next((other for other in queue if self._units[other] != unit), None)
        if lender is not None:
            queue.remove(lender)
            queue.append(lender)
        return lender


@dataclass(eq=False)
class Loans:
    """Some images, and whose map each one gets."""

    images: Tensor
    targets: list[int]
    #: For each image, its lender's key in `lender_images`. With None it gets a blank map.
    lenders: list[int | None]
    lender_images: dict[int, Tensor]
    #: By lender and target, the raw maps that are already made.
    maps: dict[tuple[int, int], Tensor] = field(default_factory=dict)


@dataclass(eq=False)
class LentMaps(Explainer):
    """Explains each image's lender in its place.

    When a metric runs it again with another class, another model or slightly changed images, every
    image keeps its lender.
    """

    spatial_axes = ANY_AXES

    loans: Loans
    #: The model that the loans' `maps` are of.
    model: Architecture
    #: `capsx.explain`, with the lending method filled in.
    explain: Callable[..., Explanation]

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        loans, targets = self.loans, batch.targets.tolist()
        rows = map(self._row_of, batch.images.detach().cpu(), targets)
        wanted = [(loans.lenders[row], target) for row, target in zip(rows, targets, strict=True)]
        maps = loans.maps if model is self.model else {}
        lent = [(lender, target) for lender, target in wanted if lender is not None]
        if missing := [pair for pair in dict.fromkeys(lent) if pair not in maps]:
            made = self.explain(
                model,
                torch.stack([loans.lender_images[lender] for lender, _ in missing]),
                target=[target for _, target in missing],
                seed=batch.seed,
                batch_size=batch.batch_size,
            )
            maps.update(zip(missing, made.raw, strict=True))
        blank = torch.zeros(batch.images.shape[2:])
        raw = [blank if lender is None else maps[lender, target] for lender, target in wanted]
        return torch.stack(raw).to(batch.images.device)

    def _row_of(self, image: Tensor, target: int) -> int:
        copies = self._rows_by_digest.get(_digest(image))
        if not copies:
            distances = torch.stack([image.dist(own) for own in self.loans.images])
            copies = self._rows_by_digest[_digest(self.loans.images[int(distances.argmin())])]
        return next((row for row in copies if self.loans.targets[row] == target), copies[0])

    @cached_property
    def _rows_by_digest(self) -> dict[int, list[int]]:
        rows = defaultdict(list)
        for row, image in enumerate(self.loans.images):
            rows[_digest(image)].append(row)
        return rows


def loans_among(
    model: Architecture,
    inputs: Inputs,
    pixels: Tensor,
    image_indices: Tensor,
    targets: Tensor,
    seed: int,
) -> Loans:
    """The images lend to one another, each within a class that it is explained for.

    `image_indices` and `targets` have a row for each map that is wanted.
    """
    classes, pixels, wanted = model.classes, pixels.cpu(), targets.tolist()
    data = inputs.data
    if data is None:
        one_each = dict(zip(image_indices.tolist(), wanted, strict=True))
        data = ArrayDataset(pixels, torch.tensor(list(one_each.values()), device="cpu"), classes)
    units, pixels = grouped(data).group_ids[image_indices.tolist()], pixels[image_indices]
    order = sorted(range(len(pixels)), key=lambda row: derive_seed(seed, _digest(pixels[row])))
    queues = Lenders(order, wanted, units.tolist())
    chosen = {row: queues.next_for(row, wanted[row]) for row in order}
    lenders = [chosen[row] for row in range(len(pixels))]
    if alone := [row for row, lender in enumerate(lenders) if lender is None]:
        names = listed(dict.fromkeys(repr(classes[wanted[row]]) for row in alone), _MOST_NAMED)
        images = image_indices[alone].unique().tolist()
        raise NotApplicable(
            f"There is no map to borrow for {len(images):,} of the {len(data):,} images, such as "
            f"image {images[0]}. Give at least two images that are explained for {names}, and that "
            "are neither copies nor of one group."
        )
    return Loans(pixels, wanted, lenders, dict(enumerate(pixels)))


def _digest(image: Tensor) -> int:
    return derive_seed(image.float().numpy().tobytes())
