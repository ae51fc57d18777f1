"""A timm network as the first part of a model."""

import math
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsx.core import CapsxError, CellCentres
from capsx.core.errors import describe
from capsx.runtime.feature_store import remember, remembered
from capsx.runtime.module_digest import module_digest
from capsx.runtime.torch_internals import function_modes
from capsx.runtime.unobserved import is_plain_pass
from capsx.runtime.watching import ModuleCall, StopPass, watching_modules
from capsx.toolkit import trunk_survey
from capsx.toolkit.trunk_loading import create_network, published_settings

#: Most trunks shrink an image 32 times, and a map needs a grid of more than one cell.
SMALLEST_SIDE = 96
MAX_PIXELS = 2048 * 2048
_USUAL_PATCH = 16


class Trunk(nn.Module):
    """Any timm network, from (B, C, H, W) images in [0, 1] to a (B, `channels`, *`grid`) grid.

    It normalises images as the network was trained, repeats a grey channel, enlarges small images
    by a whole factor, and pads to whole patches. A transformer's tokens are put back on their grid.

    Library: <https://huggingface.co/docs/timm>

    Args:
        name: timm's, such as `resnet18.a1_in1k`.
        input_shape: (C, H, W).
        pretrained: whether to start from the published weights, or a file of weights.
        frozen: true, false, or -n to leave the last n stages to train. What is frozen stays in
            eval mode, and gradients still pass through it to the image.

    Raises:
        CapsxError: timm or the weights are missing, or the network cannot take such images.
    """

    #: Raise this when maps of models with a trunk change, so that a benchmark redoes them.
    revision = 2

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        name: str,
        input_shape: Sequence[int],
        pretrained: bool | str = True,
        frozen: bool | int = True,
    ) -> None:
        super().__init__()
        self.name, self.frozen = name, frozen
        settings = published_settings(name)
        colours, height, width = input_shape
        self._choose_size(height, width, settings)
        self._set_normalisation(settings, colours)
        options: dict[str, Any] = {"in_chans": len(self.mean)}
        if settings.fixed_input_size:
            options["img_size"] = self._size[0] if self._size[0] == self._size[1] else self._size
        try:
            self.network = create_network(name, pretrained, **options).eval()
            image = torch.zeros(1, len(self.mean), *self._size)
            output, calls = trunk_survey.watch(self.network, image)
        except CapsxError:
            raise
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            if self.mean.is_meta:  # the fault may be the want of real values
                raise NotImplementedError(describe(error)) from error
            raise CapsxError(
                f"The trunk {name} cannot take images of {height} x {width} pixels. Give the size "
                f"that it was made for, image_size={settings.input_size[-1]}. The cause was "
                f"{describe(error)}"
            ) from error
        if getattr(self.network, "has_grey_weights", False):  # then all colours count the same
            self.mean.fill_(self.mean.mean())
            self.deviation.fill_(self.deviation.mean())
        self._find_grid(output)
        #: Where the cells look in the image as given; None if the network's layers do not tell.
        self.centres = self._in_given_pixels(
            trunk_survey.cell_centres(trunk_survey.shrinkings(calls), self._size, self.grid)
        )
        trained = self._freeze(calls, output)
        largest = max(trunk_survey.output_sizes(calls))
        self.floats_per_image = sum(trunk_survey.output_sizes(trained)) + 3 * largest
        self.train()

    def _choose_size(self, height: int, width: int, settings: Any) -> None:
        self._zoom = math.ceil(SMALLEST_SIDE / min(height, width))
        height, width = self._zoom * height, self._zoom * width
        # A transformer would drop a border narrower than a patch. Most name the patch's size.
        named = re.search(r"patch(\d+)", self.name)
        is_refitted = settings.fixed_input_size and (height, width) != settings.input_size[1:]
        patch = int(named[1]) if named else _USUAL_PATCH if is_refitted else 1
        self._padding = (0, -width % patch, 0, -height % patch)
        self._size = (height + -height % patch, width + -width % patch)
        if height * width > MAX_PIXELS:
            raise CapsxError(
                f"The trunk would see images of {height} x {width} pixels, and its limit is "
                "2048 x 2048. Resize them with image_size=224."
            )

    def _set_normalisation(self, settings: Any, colours: int) -> None:
        for name, published in (("mean", settings.mean), ("deviation", settings.std)):
            values = list(published)
            if colours not in (1, len(values)):  # timm adapts the first layer to such images
                values = [sum(values) / len(values)] * colours
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).view(-1, 1, 1))

    def _find_grid(self, output: Any) -> None:
        self.channels: int = self.network.num_features
        shape = tuple(output.shape[1:]) if isinstance(output, Tensor) else ()
        says_channels_last = getattr(self.network, "output_fmt", None) == "NHWC"
        self._layout: trunk_survey.GridLayout
        grid = None
        if len(shape) == 3 and shape[0] == self.channels and not says_channels_last:
            self._layout, grid = "channels first", shape[1:]
        elif len(shape) == 3 and shape[2] == self.channels:
            self._layout, grid = "channels last", shape[:2]
        elif len(shape) == 2 and shape[1] == self.channels:
            patches = shape[0] - trunk_survey.extra_tokens(self.network)
            self._layout, grid = "tokens", trunk_survey.token_grid(patches, self._size)
        if grid is None or grid == (1, 1):
            raise CapsxError(
                f"The trunk {self.name} gives features of shape {shape}, which are no grid over "
                "the image. Choose another with trunk=, or another image_size=."
            )
        self.grid: tuple[int, int] = (grid[0], grid[1])

    def _in_given_pixels(self, centres: CellCentres | None) -> CellCentres | None:
        if centres is None:
            return None
        top, left = ((first + 0.5) / self._zoom - 0.5 for first in centres.first)
        down, across = (step / self._zoom for step in centres.step)
        return CellCentres((top, left), (down, across))

    def _freeze(self, calls: list[ModuleCall], output: Tensor) -> list[ModuleCall]:
        """Freeze what `frozen` asks for, and return the calls that are left to train."""
        self._boundary: str | None = None  # the last frozen stage, if the rest can run without it
        self._trained = [""] if self.frozen is False else []  # "" names the whole network
        self.network.requires_grad_(self.frozen is False)
        if isinstance(self.frozen, bool):
            return [] if self.frozen else calls
        boundary = self._last_frozen_stage(calls)
        following = trunk_survey.outermost_after(calls, boundary)
        self._trained = [call.name for call in following]
        for call in following:
            call.module.requires_grad_()
        if trunk_survey.is_chain(boundary, following, output):
            self._boundary = boundary.name
        return trunk_survey.calls_after(calls, boundary)

    def _last_frozen_stage(self, calls: list[ModuleCall]) -> ModuleCall:
        names = [stage["module"] for stage in getattr(self.network, "feature_info", [])]
        stages = [call for call in calls if call.name in names]
        if len(stages) < 2 or [call.name for call in stages] != names:
            raise CapsxError(
                f"The trunk {self.name} has no stages, so frozen must be true or false."
            )
        if not -len(stages) < self.frozen < 0:
            raise CapsxError(
                f"frozen must be true, false, or from -1 (the last stage trains) to "
                f"{1 - len(stages)} for the trunk {self.name}, got {self.frozen}."
            )
        return stages[self.frozen - 1]

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        self.network.eval()
        for name in self._trained:
            self.network.get_submodule(name).train(mode)
        return self

    def forward(self, images: Tensor) -> Tensor:
        if self.frozen is True:
            return self._through_frozen_part(images)
        if self._boundary and self._may_skip(images):
            return self.finish(self._through_frozen_part(images))
        return self._run(images)

    def fixed_features(self, images: Tensor) -> Tensor | None:
        """What the frozen part makes of images; None if the rest cannot be run from there."""
        if self.frozen is True:
            return self(images)
        return self._through_frozen_part(images) if self._boundary else None

    def _through_frozen_part(self, images: Tensor) -> Tensor:
        if self._may_skip(images):
            return remembered(self._run_frozen_part, images, self._digest)
        features = self._run_frozen_part(images)
        if self._is_repeatable(images):
            remember(images, features, self._digest)
        return features

    def _frozen_modules(self) -> dict[str, nn.Module]:
        trained = tuple(f"{name}." for name in self._trained)
        parts = self.network.named_modules(remove_duplicate=False)
        return {name: part for name, part in parts if not f"{name}.".startswith(trained)}

    def _digest(self) -> bytes:
        shapes = (self._zoom, self._padding, self._layout, self.grid, self._boundary)
        return module_digest(self._frozen_modules(), self.mean, self.deviation, shapes)

    def _is_repeatable(self, images: Tensor) -> bool:
        """Whether the images and the weights alone settle what the frozen part gives.

        Only a CPU counts, since any other device would have to wait while its images are hashed.
        """
        return is_plain_pass(self._frozen_modules().values(), images)

    def _may_skip(self, images: Tensor) -> bool:
        """Whether nothing needs more of the frozen part's pass than its result."""
        if not self._is_repeatable(images) or function_modes():
            return False
        weights = (part.parameters(recurse=False) for part in self._frozen_modules().values())
        inputs = chain([images, self.mean, self.deviation], *weights)
        return not (torch.is_grad_enabled() and any(each.requires_grad for each in inputs))

    def _run(self, images: Tensor) -> Tensor:
        return self._as_grid(self.network.forward_features(self._prepared(images)))

    def _run_frozen_part(self, images: Tensor) -> Tensor:
        if self._boundary is None:
            return self._run(images)

        def stop(call: ModuleCall) -> NoReturn:
            raise StopPass(call.output)

        last_frozen = {self._boundary: self.network.get_submodule(self._boundary)}
        try:
            with watching_modules(last_frozen, on_end=stop):
                self._run(images)
        except StopPass as stopped:
            return stopped.args[0]
        raise CapsxError(f"The trunk {self.name} no longer runs its stage {self._boundary}.")

    def finish(self, features: Tensor) -> Tensor:
        """The grid, from `fixed_features`."""
        if self.frozen is True:
            return features
        features = features.clone()  # a stage may work in place, and the caller keeps these
        for name in self._trained:
            features = self.network.get_submodule(name)(features)
        return self._as_grid(features)

    def _prepared(self, images: Tensor) -> Tensor:
        if self._zoom > 1:
            images = F.interpolate(images, scale_factor=self._zoom, mode="bilinear")
        images = (images.expand(-1, len(self.mean), -1, -1) - self.mean) / self.deviation
        if any(self._padding):
            images = F.pad(images, self._padding)
        return images.clone(memory_format=torch.channels_last)  # quickest, for gradients too

    def _as_grid(self, output: Tensor) -> Tensor:
        return trunk_survey.as_grid(output, self._layout, self.grid)
