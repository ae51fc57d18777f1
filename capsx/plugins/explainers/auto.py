"""auto."""

from typing import Any

import torch

from capsx.core import ANY_AXES, Architecture, Explainer, NotApplicable, input_noun
from capsx.plugins.explainers.gradients import Saliency
from capsx.plugins.explainers.perturbation import Occlusion
from capsx.plugins.explainers.vote_cam import VoteCAM
from capsx.plugins.explainers.vote_map import VoteMap
from capsx.toolkit import Choice, Chooser, FeatureGrid, WithStandIns, trunk_grids, vote_sum_of

#: A trunk is deep if its last grid has a cell for every so many pixels a side, or fewer cells.
_DEEP_STRIDE = 8
#: EM's activations turn sharply on the way from the baseline to the image, and two steps miss that.
_STEPS = 16


def _revisions(*methods: type[Explainer]) -> int:
    return sum(vars(base).get("revision", 0) for method in methods for base in method.__mro__)


class Auto(Chooser):
    """Picks vote-cam for a deep trunk, vote-map for a shallow one, and occlusion for no gradient.

    Where a shallow model's score is no sum of votes, as under EM routing, vote-map takes 16 steps,
    and explains the class's lead over the mean of the others, if classes compete. Signals and
    volumes get vote-map at any depth, since vote-cam is for images.

    The result's `method` names the chosen method with its options, and its `details` say why. The
    choice depends on the model alone. But where it gives an image a blank map, the first of
    vote-map, vote-cam, occlusion and saliency that does not stands in, and `stand_ins` names it.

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
    revision = 3 + _revisions(VoteCAM, VoteMap, Occlusion, Saliency)
    spatial_axes = ANY_AXES

    def __init__(self, against: int | str | None = None) -> None:
        self.against = against
        self.signed = against is not None

    def choose(self, model: Architecture) -> Choice:
        grids = trunk_grids(model.branches[0])
        if not grids and not _has_gradient(model):
            reason = "the model's scores have no gradient for the image"
            if self.against is not None:
                raise NotApplicable(f"auto is not applicable with against=: {reason}.")
            return Choice("occlusion", Occlusion(), reason)

        options: dict[str, Any] = {} if self.against is None else {"against": self.against}
        is_sum = vote_sum_of(model).held
        lead = {"against": "others"} if model.task.rival_count(model.num_classes) else {}
        map_options = options if is_sum else {**lead, **options, "steps": _STEPS}
        vote_map = self.written("vote-map", **map_options)
        vote_cam = self.written("vote-cam", **options)
        methods = {vote_map: VoteMap(**map_options), vote_cam: VoteCAM(**options)}
        if self.against is None:
            methods |= {"occlusion": Occlusion(), "saliency": Saliency()}

        if grids and (depth := _why_deep(grids, model.input_shape[1:])):
            name, reason = vote_cam, depth
        else:
            name, reason = vote_map, "the trunk is shallow" if grids else "no trunk was found"
            if model.num_axes != 2:
                reason = f"the inputs are {input_noun(model.num_axes)}s"
                del methods[vote_cam]
            reason += "" if is_sum else ", and the score is not a sum of votes"
        chosen = methods.pop(name)
        return Choice(name, WithStandIns(chosen, methods), reason)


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
    try:
        return torch.autograd.grad(total, image, allow_unused=True)[0] is not None
    except NotApplicable:  # a wrapped network whose backward pass fails
        return False
