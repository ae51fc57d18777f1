"""Which image lends its map to each scored one, for a control that borrows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from capsx.api.borrowing import Lenders, Loans
from capsx.core import Dataset
from capsx.runner.execute.classification import ModelPredictions
from capsx.runner.execute.selection import ScoredImages, Shard, seeded_order
from capsx.runner.keys import key_of
from capsx.runner.results.manifest import OK
from capsx.runner.results.records import MAPS, Record


@dataclass(frozen=True)
class Lending:
    """Lenders are images of the same model or fold that rightly got the class, scored or not."""

    data: Dataset
    selection: ScoredImages
    #: By a shard's key, the index of each image's lender, or None.
    lenders: dict[str, list[int | None]]

    @classmethod
    def of(
        cls, data: Dataset, selection: ScoredImages, found: ModelPredictions, seed: int
    ) -> "Lending":
        # The scored images lend first, since their maps may be stored.
        scored = [index for shard in selection.shards for index in shard.indices.tolist()]
        order = torch.tensor(list(dict.fromkeys([*scored, *seeded_order(found, seed).tolist()])))
        units = found.group_ids.tolist()

        @cache
        def queue_of(target: int) -> Lenders:
            lending = order[found.rightly_found[order, target]]
            return Lenders(lending.tolist(), [target] * len(units), units)

        def lender_for(index: int, target: int) -> int | None:
            return queue_of(target).next_for(index, target)

        lenders = {
            shard.key: list(map(lender_for, shard.indices.tolist(), shard.targets.tolist()))
            for shard in filter(None, [*selection.shards, selection.mistakes])
        }
        return cls(data, selection, lenders)

    def keys(self) -> dict[str, str]:
        """By a shard's key, the key of its lenders."""
        keys = {}
        for shard, lenders in self.lenders.items():
            images = self._images(lenders)
            keys[shard] = key_of([None if index is None else images[index] for index in lenders])
        return keys

    def loans(self, shard: Shard, images: Tensor, stored: Callable[[Shard], Record]) -> Loans:
        """`stored` gives the lending explainer's record of a shard, whose maps are used again."""
        lenders = self.lenders[shard.key]
        loans = Loans(images, shard.targets.tolist(), lenders, self._images(lenders))
        for other in self.selection.shards:
            rows = torch.isin(other.indices, torch.tensor(list(loans.lender_images)))
            if rows.any() and (record := stored(other)).status(MAPS) == OK:
                pairs = zip(other.indices[rows].tolist(), other.targets[rows].tolist(), strict=True)
                loans.maps.update(zip(pairs, record.tensors["raw"][rows], strict=True))
        return loans

    def _images(self, lenders: list[int | None]) -> dict[int, Tensor]:
        indices = [index for index in dict.fromkeys(lenders) if index is not None]
        return dict(zip(indices, self.data.batch(indices)[0], strict=True)) if indices else {}
