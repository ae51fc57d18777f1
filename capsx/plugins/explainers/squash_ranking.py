"""The decoder's view of an image."""

import torch

from capsx.core import Architecture, Attribution, Batch, Explainer
from capsx.toolkit import strongest_rival


class SquashRanking(Explainer):
    """The image decoded as its class, its strongest rival, and both (Quetscher et al.).

    The three decodings are the panels `own`, `rival` and `joint`. The heatmap, which is the first
    of them, is our addition, so that the method can be scored.

    Paper: <https://doi.org/10.5220/0010821600003116>

    Raises:
        NotApplicable: the model has no class capsules or no decoder.
    """

    requires = {"class-capsules", "decoder"}
    shows_evidence = False

    @torch.no_grad()
    def attribute(self, model: Architecture, batch: Batch) -> Attribution:
        capsules = model.trace(batch.images).capsules
        assert capsules is not None
        rivals = strongest_rival(batch.scores, batch.targets)
        panels = {
            "own": model.decode(capsules, batch.targets),
            "rival": model.decode(capsules, rivals),
            "joint": model.decode(capsules, batch.targets, rivals),
        }
        return Attribution(panels["own"].mean(dim=1), panels)
