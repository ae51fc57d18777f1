"""The Explainer interface."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from torch import Tensor

from capsx.core.architecture import Architecture, Trace
from capsx.core.batch import Batch
from capsx.core.domains import INPUT_GRID, Domain


@dataclass
class Attribution:
    """A signed map with whatever else the explainer found. It all reaches the `Explanation`."""

    raw: Tensor  #: (B, *S)
    panels: dict[str, Tensor] = field(default_factory=dict)  #: (B, C, *S) each, in [0, 1]
    extras: dict[str, Tensor] = field(default_factory=dict)  #: any numbers, (B, ...) each
    #: Facts about how the maps were made, which are the same for every batch.
    details: dict[str, str | bool | float] = field(default_factory=dict)
    #: For each row whose map another method made, that method's name.
    stand_ins: dict[int, str] = field(default_factory=dict)


class Explainer(ABC):
    """Says which pixels speak for a class. Options are the constructor's keyword arguments.

    Examples:
        >>> import capsx
        >>> class Brightness(Explainer):
        ...     def attribute(self, model, batch):
        ...         return batch.images.mean(dim=1)
        >>> capsx.testing.check_explainer(Brightness)
    """

    #: Capabilities that the model must have, such as "decoder".
    requires: frozenset[str] | set[str] = frozenset()
    #: The numbers of spatial axes that it takes: 1 for signals, 2 for images, 3 for volumes.
    spatial_axes: frozenset[int] | set[int] = frozenset({2})
    #: What the cells of its maps stand for: by default the input's own samples, pixels or voxels.
    map_domain: Domain = INPUT_GRID
    #: Draw `raw` in a signed colour map, because its negative part means something too.
    signed = False
    #: False if its maps show something other than evidence for a class, and so need not pass a check.
    shows_evidence = True
    #: A control does not ask the model about this image, and joins every benchmark.
    control = False
    #: The name of an explainer. Each image then gets the map that it gives another image of the
    #: same class, and `attribute` is not called.
    borrows_from = ""
    #: It takes hundreds of passes a map. A benchmark pairs it with a costly metric only by name.
    costly = False
    #: Raise this whenever its results change, so that a benchmark redoes its stored work.
    revision = 1

    def first_pass(self, model: Architecture, images: Tensor) -> Trace | None:
        """A trace that `attribute` needs anyway, which it then finds as `batch.trace`.

        The targets are chosen from its scores, which saves a pass. `images` require gradients.
        """
        return None

    @abstractmethod
    def attribute(self, model: Architecture, batch: Batch) -> Tensor | Attribution:
        """Return (B, *S), signed and at any scale. The model is in eval mode, gradients on."""
