"""vote-cam."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from capsx.core import Architecture, Attribution, Batch, Explainer, NotApplicable
from capsx.plugins.explainers.vote_map import explained_scores
from capsx.toolkit import FeatureGrid, TrunkTrace, trunk_grids, upsample_as_measured, vote_sum_of

_FINER_RESOLUTIONS = 2
_NEGATIVE_SCALE = 1e-7


@dataclass
class _BranchTraces(TrunkTrace):
    """A model's scores and its first trunk's activations, with a pass through each of its trunks."""

    traces: Sequence[TrunkTrace] = ()


class VoteCAM(Explainer):
    """The cells' shares of the class's votes, sharpened by the trunk's finer grids. Our own method.

    It is for deep trunks, whose gradients at the pixels are speckle. The routing is held where
    vote-map holds it. A is an activation, and G the gradient of the target's score for it.

    1. At the trunk's last activation, a cell's term is `Σ_channels A · G`.
    2. At the last activation of each of the two next finer resolutions, take
       `Σ_channels relu(G) · A`, as [LayerCAM](https://doi.org/10.1109/TIP.2021.3089943) does.
    3. Put the cells where they look, with `toolkit.upsample_as_measured`. Keep each map's
       positive part, divide by its peak, and multiply them, skipping any that is all zero.

    If the head reads a class token alone, step 1 is taken before the last block, and a term is
    `Σ_channels relu((A − mean A) · G)`, with the mean over the cells.

    For a set of folds with a trunk each, a layer's terms are averaged over the folds before step 3
    keeps their positive part, so each fold counts by its share of the mean score.

    Where the cells' terms are negative the map is zero, and `raw` keeps their order, just below
    zero. A metric that hides the least relevant pixels would otherwise pick them at random.

    The result's `details` give the `layers` that were used, and whether the routing was `held`.

    Args:
        against: a class whose score is subtracted, or `rival` or `others`, as for vote-map.

    Raises:
        NotApplicable: no gradient passes through a grid of features.
        CapsxError: `against` is not one of the model's classes.

    Examples:
        >>> import capsx, torch
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> capsx.explain(model, torch.rand(2, 1, 28, 28), "vote-cam", against="rival").details
        {'layers': 'features (20 x 20)', 'held': True}
    """

    revision = 3

    def __init__(self, against: int | str | None = None) -> None:
        self.against = against

    def first_pass(self, model: Architecture, images: Tensor) -> TrunkTrace:
        held = vote_sum_of(model).held
        traces = [self._trunk_trace(branch, images, held) for branch in model.branches]
        scores, first = torch.stack([each.scores for each in traces]).mean(dim=0), traces[0]
        return _BranchTraces(
            scores, grids=first.grids, frozen=held, passes=first.passes, traces=traces
        )

    def _trunk_trace(self, model: Architecture, images: Tensor, held: bool) -> TrunkTrace:
        grids = trunk_grids(model)
        if not grids:
            if model.gradient_fault:
                raise NotApplicable(
                    f"This needs a gradient, and the model has none: {model.gradient_fault}."
                )
            raise NotApplicable(
                "vote-cam is not applicable: it found no grid of features that gradients pass "
                "through on their way to the image. The method auto picks one that applies."
            )
        layers = last_of_each_resolution(grids)[: 1 + _FINER_RESOLUTIONS]
        return TrunkTrace.of(model, images, layers, held)

    def attribute(self, model: Architecture, batch: Batch) -> Attribution:
        assert isinstance(batch.trace, _BranchTraces)
        traces = batch.trace.traces
        shares = [
            self._terms(branch, batch, trace)
            for branch, trace in zip(model.branches, traces, strict=True)
        ]
        maps, trace = torch.stack(shares).mean(dim=0), traces[0]
        details: dict[str, str | bool | float] = {
            "layers": ", ".join(map(str, trace.grids)),
            "held": trace.frozen,
        }
        product = _product_of_positive_parts(maps)
        raw = torch.where(product > 0, product, _faint_negative_part(maps[:, 0]))
        return Attribution(raw, details=details)

    def _terms(self, model: Architecture, batch: Batch, trace: TrunkTrace) -> Tensor:
        """(B, layers, H, W), each layer's terms where its cells look."""
        explained = explained_scores(model, batch, trace.scores, self.against)
        (last, last_gradient), *finer = trace.activations_and_gradients(explained)
        terms = [last * last_gradient] + [values * gradient.relu() for values, gradient in finer]
        if trace.grids[0].feeds_class_token:  # the block's layer norm makes A · G sum to zero
            terms[0] = ((last - last.mean(dim=(2, 3), keepdim=True)) * last_gradient).relu()
        cells = [term.sum(dim=1, keepdim=True) for term in terms]
        return torch.cat(upsample_as_measured(cells, model, trace.grids, batch.images), dim=1)


def last_of_each_resolution(grids: Sequence[FeatureGrid]) -> list[FeatureGrid]:
    """The trunk's last activation, then the last of each finer resolution before it."""
    chosen = [grids[-1]]
    for index in reversed(range(len(grids))):
        grid, coarser = grids[index], chosen[-1]
        # DenseNet pools a convolution's output. The activation is what that convolution read.
        follows_activation = index > 0 and grids[index - 1].size == grid.size
        if grid.made_by == "conv2d" and follows_activation:
            continue
        if grid.size[0] * grid.size[1] > coarser.size[0] * coarser.size[1]:
            chosen.append(grid)
    return chosen


def _product_of_positive_parts(maps: Tensor) -> Tensor:
    """(B, H, W) from (B, layers, H, W). It is zero where no layer has a positive part."""
    peaks = maps.amax(dim=(2, 3), keepdim=True)
    is_empty = peaks <= 0
    product = torch.where(is_empty, 1.0, maps.relu() / peaks).prod(dim=1)
    return product.masked_fill(is_empty.all(dim=1), 0)


def _faint_negative_part(terms: Tensor) -> Tensor:
    largest = terms.abs().amax(dim=(1, 2), keepdim=True)
    return _NEGATIVE_SCALE * terms.clamp(max=0) / torch.where(largest > 0, largest, 1.0)
