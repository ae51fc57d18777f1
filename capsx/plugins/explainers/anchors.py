"""Anchors."""

from collections.abc import Callable
from functools import partial

import torch
from scipy import stats
from torch import Tensor

from capsx.core import Architecture, Attribution, Batch, CapsxError, Explainer
from capsx.toolkit import in_range, pick_scores, superpixels

CONFIDENCE = 0.9
#: Draws samples that keep an anchor. Returns which superpixels each kept, and the target's lead.
Sampler = Callable[[Tensor], tuple[Tensor, Tensor]]


class Anchors(Explainer):
    """A small set of superpixels that keeps the prediction (Ribeiro, Singh and Guestrin 2018).

    With the anchor kept and each other superpixel hidden half the time, the target is predicted
    with at least `precision`, at 90% confidence. The search is the paper's greedy one, with fixed
    samples in place of its bandit, and it then drops what it can. The map is 1 on the anchor, and
    empty if the target is not predicted.

    Paper: <https://doi.org/10.1609/aaai.v32i1.11491>

    Args:
        precision: the share of samples in which the prediction must hold.
        samples: altered images for each candidate.
        segments: about how many superpixels.

    Raises:
        CapsxError: there are too few `samples` ever to show that `precision`.
    """

    costly = True

    def __init__(self, precision: float = 0.95, samples: int = 80, segments: int = 16) -> None:
        self.precision = in_range("precision", precision, 0.5, 0.9999)
        self.samples = in_range("samples", samples, 1, 1_000_000)
        self.segments = in_range("segments", segments, 2, 1000)
        if not self._precise(torch.ones(samples)):
            raise CapsxError(
                f"anchors: {samples} samples cannot show a precision of {precision}. Use more."
            )

    @torch.no_grad()
    def attribute(self, model: Architecture, batch: Batch) -> Attribution:
        maps = torch.zeros_like(batch.images[:, 0])
        is_predicted = pick_scores(model.task.predicted_classes(batch.scores), batch.targets)
        for index in is_predicted.nonzero()[:, 0].tolist():
            regions = superpixels(batch.images[index], self.segments)
            sample = partial(self._sample, model, batch.only(index), regions)
            maps[index] = self._search(sample, int(regions.max()) + 1).to(maps)[regions]
        return Attribution(maps, {"anchor": torch.where(maps[:, None] > 0, batch.images, 0.5)})

    def _search(self, sample: Sampler, count: int) -> Tensor:
        """Add superpixels until the anchor is precise, then drop those that it can do without."""
        anchor = torch.zeros(count, dtype=torch.bool)
        added = []
        kept, leads = sample(anchor)
        while not (self._precise(leads) or anchor.all()):
            # The superpixel whose samples were most often right; the size of the lead breaks ties.
            merit = (leads > 0) + 0.01 * leads
            merit_when_kept = (merit @ kept.float() + merit.mean()) / (kept.sum(dim=0) + 1)
            best = int(merit_when_kept.masked_fill(anchor, -torch.inf).argmax())
            added.append(best)
            anchor[best] = True
            kept, leads = sample(anchor)
        for region in added[:-1]:  # the last one was just shown to be needed
            anchor[region] = False
            _, leads = sample(anchor)
            if not self._precise(leads):
                anchor[region] = True
        return anchor

    def _sample(
        self, model: Architecture, one: Batch, regions: Tensor, anchor: Tensor
    ) -> tuple[Tensor, Tensor]:
        kept = (torch.rand(self.samples, len(anchor), generator=one.generators[0]) < 0.5) | anchor
        leads = []
        for part in kept.to(regions.device).split(one.batch_size):
            scores = model(torch.where(part[:, None, regions], one.images, one.baseline))
            leads.append(model.task.margins(scores, one.targets.expand(len(part))))
        return kept, torch.cat(leads).cpu()

    def _precise(self, leads: Tensor) -> bool:
        """A one-sided binomial test, on samples that had no part in choosing the anchor."""
        successes = int((leads > 0).sum())
        p_value = stats.binom.sf(successes - 1, len(leads), self.precision)
        return p_value <= 1 - CONFIDENCE
