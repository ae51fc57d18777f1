"""The items behind a torch DataLoader, which capsx then reads in batches of its own."""

from typing import Any

import torch
from torch.utils import data as torch_data

from capsx.core import CapsxError, Dataset
from capsx.data.torch_datasets import class_names_of, groups_of, task_stated_by
from capsx.data.views import View
from capsx.runtime.seeding import seeded


def items_of_loader(loader: torch_data.DataLoader[Any]) -> Any:
    """A map-style data set of what the loader's sampler can draw, as its `collate_fn` makes it.

    The items keep their data set's order, so that a shuffled loader gives the same result each time.
    """
    items: Any = loader.dataset
    if isinstance(items, torch_data.IterableDataset):
        raise CapsxError(
            f"The DataLoader's {type(items).__name__} can only be read in turn, and capsx reads "
            "images by their index. Give a map-style data set, or list(loader.dataset)."
        )
    indices = _indices_drawn(loader)
    if not indices:
        raise CapsxError("The DataLoader has no images.")
    if len(indices) < len(items):
        is_ours = isinstance(items, Dataset)
        items = View(items, torch.tensor(indices)) if is_ours else torch_data.Subset(items, indices)
    if loader.collate_fn not in (torch_data.default_collate, torch_data.default_convert):
        return CollatedItems(items, loader)
    return items


def _indices_drawn(loader: torch_data.DataLoader[Any]) -> list[int]:
    sampler: Any = loader.batch_sampler or loader.sampler
    if type(sampler) is torch_data.BatchSampler:  # whose `drop_last` would lose images
        sampler = sampler.sampler
    if isinstance(sampler, torch_data.WeightedRandomSampler):
        return sampler.weights.nonzero()[:, 0].tolist()
    if isinstance(sampler, torch_data.RandomSampler):
        return list(range(len(sampler.data_source)))
    with seeded(0):
        return sorted(
            {index for drawn in sampler for index in torch.as_tensor(drawn).reshape(-1).tolist()}
        )


class CollatedItems(torch_data.Dataset[Any]):
    """Each item as a batch of its own, since a `collate_fn` may scale, resize or unpack it."""

    def __init__(self, items: Any, loader: torch_data.DataLoader[Any]) -> None:
        self._items, self._loader = items, loader
        self.classes = class_names_of(items)
        self.groups = groups_of(items)
        self.task = task_stated_by(items)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Any:
        if self._loader.batch_sampler is None:
            return self._loader.collate_fn(self._items[index])
        batch = self._loader.collate_fn([self._items[index]])
        if isinstance(batch, dict):
            raise CapsxError("The DataLoader must give images or (images, labels), not a dict.")
        return tuple(part[0] for part in batch[:2]) if isinstance(batch, list | tuple) else batch[0]
