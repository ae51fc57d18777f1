"""borrowed."""

from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Batch, Explainer, NotApplicable
from capsx.plugins.explainers.auto import Auto


class Borrowed(Explainer):
    """Control: the map that auto gives another image of the same class.

    It has the shapes and the favourite places of real maps, and knows nothing of this image. The
    lender is one of the other images that are explained for the same class. It is never a copy of
    the image or one of its group, and the seed chooses it.

    Raises:
        NotApplicable: an image has no lender.

    Examples:
        >>> import capsx, torch
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> images = torch.rand(2, 1, 28, 28)
        >>> own, lent = (capsx.explain(model, images, name, 3).maps for name in ("auto", "borrowed"))
        >>> torch.allclose(lent, own.flip(0), atol=1e-4)
        True
    """

    control = True
    spatial_axes = ANY_AXES
    borrows_from = "auto"
    revision = 1 + Auto.revision

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        raise NotApplicable("borrowed needs all the images at once, so run it with capsx.explain.")
