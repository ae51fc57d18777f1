"""Making a blank map again with other methods."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from capsx.core import Architecture, Attribution, Batch, Explainer, NotApplicable, Trace
from capsx.core.heatmaps import heatmap, is_constant


class WithStandIns(Explainer):
    """Gives a method's maps. Where one is blank, it gives the first stand-in's that is not."""

    def __init__(self, method: Explainer, stand_ins: Mapping[str, Explainer]) -> None:
        self.method, self.stand_ins = method, stand_ins
        self.signed, self.spatial_axes = method.signed, method.spatial_axes

    def first_pass(self, model: Architecture, images: Tensor) -> Trace | None:
        return self.method.first_pass(model, images)

    def attribute(self, model: Architecture, batch: Batch) -> Attribution:
        found = _as_attribution(self.method.attribute(model, batch))
        raw, made_by = found.raw.detach().clone(), {}
        blank = self._blank_rows(raw)
        for name, stand_in in self.stand_ins.items():
            if not blank:
                break
            with suppress(NotApplicable):
                maps = _maps_of(stand_in, model, batch, blank)
                still_blank = self._blank_rows(maps)
                for place, row in enumerate(blank):
                    if place not in still_blank:
                        raw[row], made_by[row] = maps[place], name
                blank = [blank[place] for place in still_blank]
        return replace(found, raw=raw, stand_ins=made_by)

    def _blank_rows(self, raw: Tensor) -> list[int]:
        """A map with no positive part is drawn blank, unless it is drawn with its sign."""
        flags = is_constant(raw if self.signed else heatmap(raw)) & raw.isfinite().flatten(1).all(1)
        return [row for row, is_blank in enumerate(flags.tolist()) if is_blank]


def _maps_of(method: Explainer, model: Architecture, batch: Batch, rows: list[int]) -> Tensor:
    index = torch.tensor(rows, device=batch.images.device)
    images = batch.images.detach()[index]
    trace = method.first_pass(model, images.requires_grad_())
    part = replace(
        batch,
        images=images.requires_grad_(trace is not None),
        targets=batch.targets[index],
        scores=batch.scores[index],
        trace=trace,
    )
    return _as_attribution(method.attribute(model, part)).raw.detach()


def _as_attribution(found: Tensor | Attribution) -> Attribution:
    return found if isinstance(found, Attribution) else Attribution(found)
