"""Which primary capsules voted for a class."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from capsx.api.explaining import explain
from capsx.api.held_out import Models, models_and_inputs
from capsx.api.inputs import Images
from capsx.api.plugin_calls import require
from capsx.core import ANY_AXES, Architecture, Attribution, Batch, Explainer, Explanation, Trace
from capsx.core.batch import pick
from capsx.data.folders.file_finding import FileFinder
from capsx.data.tensors import Targets
from capsx.toolkit.trunk_traces import head_trace
from capsx.toolkit.vote_sums import vote_sum_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(repr=False, eq=False)
class Voters:
    """What `capsx.voters` returns."""

    #: (B, K, *G): each primary capsule's term in the score. In `dr` they add up to it.
    terms: Tensor
    targets: Tensor
    scores: Tensor
    images: Tensor
    classes: Sequence[str]
    #: Whether the routing was `held`, and the `reason`. If not, the terms are only gradient × pose.
    details: dict[str, str | bool | float] = field(default_factory=dict)
    #: (B,), the place of each row's image among those that were given.
    image_indices: Tensor | None = None
    _per_class: "Voters | None" = None

    @property
    def per_class(self) -> "Voters":
        """A row for each image and predicted class, as in `Explanation.per_class`."""
        return self._per_class or self

    def plot(self, index: int = 0) -> "Figure":
        """One image, beside a grid of terms for each capsule type."""
        from capsx.drawing.heatmaps import voters_figure

        target, score = int(self.targets[index]), float(self.scores[index])
        return voters_figure(self.images[index], self.terms[index], self.classes, target, score)


class _PrimaryTerms(Explainer):
    """Each primary capsule times the held gradient, as the extra "terms". Its map is blank."""

    requires = {"capsule-layers", "frozen"}
    spatial_axes = ANY_AXES

    def first_pass(self, model: Architecture, images: Tensor) -> Trace:
        return head_trace(model, images, frozen=vote_sum_of(model).held)

    def attribute(self, model: Architecture, batch: Batch) -> Attribution:
        assert batch.trace
        primary = next(iter(batch.trace.layers.values()))
        (gradient,) = torch.autograd.grad(pick(batch.trace.scores, batch.targets).sum(), primary)
        terms = (primary * gradient).sum(dim=1).detach()
        raw = terms.new_zeros(len(terms), *model.input_shape[1:])  # the terms need no places
        vote_sum = vote_sum_of(model)
        details: dict[str, str | bool | float] = {"held": vote_sum.held, "reason": vote_sum.reason}
        return Attribution(raw, extras={"terms": terms}, details=details)


def voters(model: Models, images: Images, target: Targets = None) -> Voters:
    """Each primary capsule's vote for the target, with the routing held where `vote-map` holds it.

    Args:
        model: from `build`, `load` or `wrap`; or a set of folds, for images that they were made of.
        images: as for `explain`.
        target: as for `explain`. With several labels, the default is the class that is furthest
            above its threshold.

    Returns:
        A term for each capsule type and cell of the grid.

    Raises:
        NotApplicable: if the model has no grid of capsules, or its routing cannot be held.

    Examples:
        >>> import capsx
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0)
        >>> images, _ = capsx.dataset("digits").batch(range(2))
        >>> found = capsx.voters(model, images)
        >>> found.terms.sum(dim=(1, 2, 3)).allclose(found.scores, atol=1e-5)
        True
    """
    explainer = _PrimaryTerms()
    models, inputs = models_and_inputs(model, images, finder=FileFinder(limited=True))
    require("voters", explainer, models.models[0], set())
    found = explain(models, inputs, explainer, target)  # type: ignore[arg-type]
    return _voters_of(found)


def _voters_of(found: Explanation) -> Voters:
    return Voters(
        found.extras["terms"],
        found.targets,
        found.scores,
        found.images,
        found.classes,
        found.details,
        found.image_indices,
        None if found.per_class is found else _voters_of(found.per_class),
    )
