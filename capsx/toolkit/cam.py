"""What the class activation maps share: finding their layer, its gradient, and two common steps."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from capsx.core import Architecture, Batch, Explainer, NotApplicable, Trace, axes_from
from capsx.core.batch import pick
from capsx.core.errors import unknown_name
from capsx.core.heatmaps import min_max
from capsx.runtime.watching import ModuleCall, watching_modules
from capsx.toolkit.cells.measuring import capsule_grids
from capsx.toolkit.maps import upsample
from capsx.toolkit.trunk_traces import head_trace

_CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}


class ClassActivationMap(Explainer):
    """The base of explainers that make their map from one capsule layer.

    The layer's output is A, of shape (B, Z, K, *G). A subclass defines `attribute`, reads A with
    `capsules` or `capsules_and_gradient`, and brings its grids to the image's size with `upsample`.

    Paper: <https://arxiv.org/abs/1512.04150> (class activation maps for CNNs)

    Args:
        layer: the capsule layer's name; by default the primary capsules.
        align: `stretch` spreads the grid over the image, as published; `receptive-field` puts
            each cell where it looks.

    Examples:
        >>> class Activity(ClassActivationMap):
        ...     def attribute(self, model, batch):
        ...         lengths = self.capsules(batch).norm(dim=1)
        ...         return self.upsample(model, lengths, batch.images).mean(dim=1)
        >>> import capsx, torch
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> images = torch.rand(2, 1, 28, 28)
        >>> capsx.explain(model, images, Activity()).maps.shape
        torch.Size([2, 28, 28])
    """

    revision = 2

    def __init__(
        self, layer: str | None = None, align: Literal["stretch", "receptive-field"] = "stretch"
    ) -> None:
        self.layer, self.align = layer, align
        self.requires = {"capsule-layers"}
        if align != "stretch":
            self.requires = {"capsule-layers", "receptive-fields"}

    def first_pass(self, model: Architecture, images: Tensor) -> Trace:
        return head_trace(model, images)

    def capsules(self, batch: Batch) -> Tensor:
        """Return A, (B, Z, K, *G), detached from the graph.

        Raises:
            NotApplicable: the model has no such layer, or the layer's grid is 1 × 1.
        """
        assert batch.trace
        return self._layer_of(batch.trace).detach()

    def capsules_and_gradient(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return A and G, the gradient of the target's score with respect to A. Both have A's shape.

        Raises:
            NotApplicable: the model has no such layer, or the layer's grid is 1 × 1.
        """
        trace = batch.trace
        assert trace
        capsules = self._layer_of(trace)
        (gradient,) = torch.autograd.grad(pick(trace.scores, batch.targets).sum(), capsules)
        return capsules.detach(), gradient

    def upsample(self, model: Architecture, grids: Tensor, images: Tensor | None = None) -> Tensor:
        """Return (B, K, *G) grids of the layer at the image's size, placed as `align` says.

        A model that moves its cells by what it sees needs the batch's `images`.

        Raises:
            NotApplicable: the layer's cells cannot be placed on the image.
        """
        if model.num_axes != 2:
            return upsample(grids, model, layer=self.layer, centred=self.align != "stretch")
        sizes = capsule_grids(model)
        layer = self.layer or next(
            (name for name in sizes if sizes[name] == grids.shape[-2:]), None
        )
        if layer is None or sizes.get(layer) != grids.shape[-2:]:  # a grid of the subclass's own
            return upsample(grids, model.input_shape[1:])
        return upsample(grids, model, layer=layer, images=images, centred=self.align != "stretch")

    def _layer_of(self, trace: Trace) -> Tensor:
        name = self.layer or next(iter(trace.layers))
        if name not in trace.layers:
            raise NotApplicable(str(unknown_name("capsule layer", name, trace.layers)))
        if math.prod(grid := trace.layers[name].shape[3:]) == 1:
            sides = " x ".join(map(str, grid))
            raise NotApplicable(
                f"The grid of {name!r} is {sides}, so it has no class activation map."
            )
        return trace.layers[name]


def fuse_dimensions(capsules: Tensor) -> Tensor:
    """Make one map of each capsule type: min-max its (Z, *G) values, then average over Z.

    Returns:
        (B, K, *G) in [0, 1], from (B, Z, K, *G) capsules.
    """
    return min_max(capsules, dims=(1, *axes_from(3, capsules))).mean(dim=1)


def weigh_by_score(model: Architecture, batch: Batch, masks: Tensor) -> Tensor:
    """The Score-CAM step: sum the masks, each weighted by the score of the image under it.

    Paper: <https://arxiv.org/abs/1910.01279>

    Args:
        model: the model being explained.
        batch: its images and targets.
        masks: (B, K, *S) in [0, 1], at the image's size.

    Returns:
        (B, *S): `Σ_k y(image · mask_k) · mask_k`, where y is the target's score. A signal or a volume
        fades to the baseline under its mask, where an image fades to black.
    """

    def masked_images(part: slice) -> Tensor:
        return batch.faded(masks[:, part])

    weights = batch.sweep(model, masks.shape[1], masked_images)
    return (weights.reshape(*weights.shape, *[1] * (masks.ndim - 2)) * masks).sum(dim=1)


def last_convolutions(model: nn.Module, images: Tensor) -> list[nn.Module]:
    """Run the model on `images` to find the last convolution that gives a grid and feeds the scores.

    Returns:
        That convolution, and any others that read the same input and give a grid of the same size.
        The list is empty if there is none.

    Examples:
        >>> model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Conv2d(2, 4, 3), nn.Flatten())
        >>> last_convolutions(model, torch.rand(1, 1, 8, 8)) == [model[1]]
        True
    """
    calls: list[ModuleCall] = []
    kind = _CONVOLUTIONS[images.ndim - 2]
    convolutions = {name: part for name, part in model.named_modules() if isinstance(part, kind)}
    with watching_modules(convolutions, on_end=calls.append), torch.enable_grad():
        total = model(images.detach().requires_grad_()).sum()
        calls = [call for call in calls if call.output.requires_grad and _grid(call).numel() > 1]
        outputs = [call.output for call in calls]
        gradients = torch.autograd.grad(total, outputs, allow_unused=True) if calls else ()
    used = [call for call, gradient in zip(calls, gradients, strict=True) if gradient is not None]
    return [
        call.module
        for call in used
        if call.args[0] is used[-1].args[0] and _grid(call) == _grid(used[-1])
    ]


def _grid(call: ModuleCall) -> torch.Size:
    return call.output.shape[2:]
