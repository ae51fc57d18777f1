"""Grad-CAM as for a CNN."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from captum import attr
from torch import Tensor, nn

from capsx.core import ANY_AXES, Architecture, NotApplicable, input_noun
from capsx.toolkit import (
    CaptumExplainer,
    FeatureGrid,
    last_convolutions,
    trunk_grids,
    unknown_name,
    upsample,
)

_CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}


class LayerGradCAM(CaptumExplainer):
    """Grad-CAM on a convolution's channels, ignoring capsules (Selvaraju et al. 2017), by Captum.

    `relu(Σ_c mean_hw(∂y / ∂A_c) · A_c)`.
    See [the paper](https://arxiv.org/abs/1610.02391).

    Args:
        layer: the name of a module that gives a grid, with its channels first or last, or as
            tokens; by default the last convolution. Class and register tokens take no part.
            On a signal or a volume it must be a convolution, whose grid is stretched evenly.

    Examples:
        >>> import capsx
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0)
        >>> capsx.explain(model, torch.rand(1, 28, 28), "layer-grad-cam", layer="features.0")
        Explanation('layer-grad-cam:layer=features.0', maps of shape (1, 28, 28))
    """

    revision = 3
    spatial_axes = ANY_AXES

    def __init__(self, layer: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.layer = layer

    def make(self, model: Architecture) -> Any:
        if model.gradient_fault:
            raise NotApplicable(
                f"This needs a gradient, and the model has none: {model.gradient_fault}."
            )
        return _Upsampled(model, self.layer)


class _Upsampled:
    """Captum's LayerGradCam with the ReLU and the bilinear upsampling that it leaves off."""

    def __init__(self, model: Architecture, layer: str | None) -> None:
        self.model, self.layer = model, layer

    def attribute(self, images: Tensor, target: Tensor) -> Tensor:
        # The layers of a set of folds are the channels of one layer, so the ReLU comes after.
        first, *others = (_Upsampled(member, self.layer) for member in self.model.members)
        cells, module = first._cells(images, target)
        cells = torch.stack([cells, *(other._cells(images, target)[0] for other in others)])
        layer = first._placed_grid(module) if self.model.num_axes == 2 else None
        return upsample(cells.mean(dim=0).relu(), first.model, layer=layer, images=images)

    def _cells(self, images: Tensor, target: Tensor) -> tuple[Tensor, nn.Module]:
        """The signed (B, 1, *G) map, and a module that gives its grid."""
        # Convolutions side by side, one per capsule dimension, are the channels of one layer.
        modules = self._modules(images)
        parts = [self._grid(module, images, target) for module in modules]
        if parts[0].shape[2:].numel() == 1:
            raise NotApplicable(f"The layer {self.layer!r} does not give a grid of several cells.")
        return torch.stack(parts).sum(dim=0), modules[-1]

    def _placed_grid(self, module: nn.Module) -> FeatureGrid:
        named = self.model.modules_by_name()
        name = self.layer or next(name for name in named if named[name] is module)
        if grids := trunk_grids(self.model, name):
            return grids[0]
        raise NotApplicable(
            f"The layer {name!r} does not give a grid whose cells can be placed on the "
            "image. Choose another with layer=; capsx.toolkit.trunk_grids lists some."
        )

    def _grid(self, module: nn.Module, images: Tensor, target: Tensor) -> Tensor:
        method, passes = self._method(module), []
        with module.register_forward_hook(lambda _, inputs, __: passes.append(len(inputs[0]))):
            grid = method(images, target)
        if passes == [len(images)]:
            return grid
        # A wrapped model split or padded the batch. One image's copies share its gradient.
        alone = zip(images.split(1), target.split(1), strict=True)
        return torch.stack([method(image, one).sum(dim=0) for image, one in alone])

    def _method(self, module: nn.Module) -> Callable[[Tensor, Tensor], Tensor]:
        """Grad-CAM on the module's grid, (B, 1, *G), from images and targets."""
        if self.layer is None or isinstance(module, _CONVOLUTIONS[self.model.num_axes]):
            return attr.LayerGradCam(self.model, module).attribute
        if self.model.num_axes != 2:
            noun = input_noun(self.model.num_axes)
            raise NotApplicable(
                f"On {noun}s layer= must be a convolution, which {self.layer!r} is not."
            )
        grid = self._placed_grid(module)
        if grid.layout == "channels first":
            return attr.LayerGradCam(self.model, module).attribute
        return partial(self._rearranged, module, grid)

    def _rearranged(
        self, module: nn.Module, grid: FeatureGrid, images: Tensor, target: Tensor
    ) -> Tensor:
        """Captum's Grad-CAM takes the second axis for the channels, so only its parts will do."""
        method = attr.LayerGradientXActivation(self.model, module, multiply_by_inputs=False)
        outputs = []
        with module.register_forward_hook(lambda _, __, output: outputs.append(output.clone())):
            gradient = grid.arranged(method.attribute(images, target))
        weights = gradient.mean(dim=(2, 3), keepdim=True)
        return (weights * grid.arranged(outputs[-1])).sum(dim=1, keepdim=True)

    def _modules(self, images: Tensor) -> list[nn.Module]:
        if self.layer is None:
            if found := last_convolutions(self.model, images[:1]):
                return found
            raise NotApplicable("The model has no convolution with a grid larger than 1 x 1.")
        named = self.model.modules_by_name()
        if self.layer not in named:
            raise NotApplicable(str(unknown_name("module", self.layer, filter(None, named))))
        return [named[self.layer]]
