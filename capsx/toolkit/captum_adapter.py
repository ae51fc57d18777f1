"""Makes an Explainer of any Captum method."""

from collections.abc import Callable
from inspect import getattr_static
from typing import Any, ClassVar

import torch
from torch import Tensor

from capsx.core.architecture import Architecture
from capsx.core.batch import Batch
from capsx.core.explainer import Explainer
from capsx.runtime.seeding import seeded_with_numpy
from capsx.toolkit.maps import blur, checked_sigma


class CaptumExplainer(Explainer):
    """The base of explainers that run a Captum method.

    Set `method` to a Captum class, and return its `attribute` arguments from `settings`. The map is
    Captum's attribution, summed over the image's channels.

    Paper: <https://arxiv.org/abs/2009.07896>

    Args:
        sigma: blur the map by so many pixels, as `vote-map` does.

    Examples:
        >>> from captum.attr import Saliency
        >>> class Gradient(CaptumExplainer):
        ...     method = Saliency
        >>> import capsx, torch
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> images = torch.rand(2, 1, 28, 28)
        >>> capsx.explain(model, images, Gradient()).maps.shape
        torch.Size([2, 28, 28])
    """

    method: ClassVar[Callable[..., Any]]
    #: The method draws from torch's or NumPy's global generator. It is then run on one image at a
    #: time, with both seeded for that image.
    random = False

    def __init__(self, sigma: float = 0.0) -> None:
        self.sigma = checked_sigma(sigma)

    def make(self, model: Architecture) -> Any:
        """The Captum object."""
        return type(self).method(model)

    def settings(self, batch: Batch) -> dict[str, Any]:
        """Keyword arguments for its `attribute`, besides the images and targets."""
        return {}

    def calls_captum_as(self, parent: type["CaptumExplainer"]) -> bool:
        """Whether `method`, `make` and `settings` are still those of `parent`.

        Only then may `parent` compute the same map in a quicker way of its own.
        """
        return all(
            getattr_static(self, name, None) is getattr_static(parent, name, None)
            for name in ("method", "make", "settings")
        )

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        if not self.random:
            return blur(self._call(model, batch), self.sigma)
        maps = []
        for index, generator in enumerate(batch.generators):
            with seeded_with_numpy(generator.initial_seed(), batch.images.device):
                maps.append(self._call(model, batch.only(index)))
        return blur(torch.cat(maps), self.sigma)

    def _call(self, model: Architecture, batch: Batch) -> Tensor:
        images = batch.images.detach().requires_grad_()
        found = self.make(model).attribute(images, target=batch.targets, **self.settings(batch))
        return found.detach().sum(dim=1).float()
