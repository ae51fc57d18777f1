"""auto."""

import torch

from capsx.core import Architecture, Explainer, NotApplicable
from capsx.plugins.explainers.perturbation import Occlusion
from capsx.plugins.explainers.vote_cam import VoteCAM
from capsx.plugins.explainers.vote_map import VoteMap
from capsx.toolkit import Choice, Chooser, FeatureGrid, trunk_grids, vote_sum_of

#: A trunk is deep if its last grid has a cell for every so many pixels a side, or fewer cells.
_DEEP_STRIDE = 8
#: EM's activations turn sharply on the way from the baseline to the image, and two steps miss that.
_STEPS = 16


def _revisions(*methods: type[Explainer]) -> int:
    return sum(vars(base).get("revision", 0) for method in methods for base in method.__mro__)


class Auto(Chooser):
    """Picks vote-cam for a deep trunk, vote-map for a shallow one, and occlusion for no gradient.

    Where a shallow model's score is no sum of votes, as under EM routing, vote-map takes 16 steps,
    and explains the class's lead over the mean of the others.

    The result's `method` names the chosen method with its options, and its `details` say why. The
    choice depends on the model alone, never on the images.

    Args:
        against: a class, or `rival` for the strongest other one, whose score is subtracted.

    Raises:
        NotApplicable: `against` is given for a model whose scores have no gradient.

    Examples:
        >>> import capsx, torch
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> capsx.explain(model, torch.rand(2, 1, 28, 28), "auto").method
        'vote-map'
    """

    #: Raise the first number when the rule changes. The rest rises with the chosen methods'.
    revision = 2 + _revisions(VoteCAM, VoteMap, Occlusion)

    def __init__(self, against: int | str | None = None) -> None:
        self.against = against
        self.signed = against is not None

    def choose(self, model: Architecture) -> Choice:
        options = {} if self.against is None else {"against": self.against}
        grids = trunk_grids(model)
        if grids and (reason := _why_deep(grids, model.input_shape[1:])):
            return Choice(self.written("vote-cam", **options), VoteCAM(self.against), reason)
        if grids or _has_gradient(model):
            reason = "the trunk is shallow" if grids else "no trunk was found"
            if not vote_sum_of(model).held:
                against = "others" if self.against is None else self.against
                return Choice(
                    self.written("vote-map", against=against, steps=_STEPS),
                    VoteMap(against, steps=_STEPS),
                    f"{reason}, and the score is not a sum of votes",
                )
            return Choice(self.written("vote-map", **options), VoteMap(self.against), reason)
        reason = "the model's scores have no gradient for the image"
        if self.against is not None:
            raise NotApplicable(f"auto is not applicable with against=: {reason}.")
        return Choice("occlusion", Occlusion(), reason)


def _why_deep(grids: list[FeatureGrid], image: tuple[int, ...]) -> str | None:
    rows, columns = grids[-1].size
    if rows * columns * _DEEP_STRIDE**2 <= image[0] * image[1]:
        return f"the trunk is deep, and ends in a grid of {rows} x {columns}"
    return None


def _has_gradient(model: Architecture) -> bool:
    image = torch.full((1, *model.input_shape), 0.5, device=model.device, requires_grad=True)
    with torch.enable_grad():
        total = model(image).sum()
    if not total.requires_grad:
        return False
    return torch.autograd.grad(total, image, allow_unused=True)[0] is not None
