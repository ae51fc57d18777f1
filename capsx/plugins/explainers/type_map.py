"""type-map."""

from typing import Literal

import torch
from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Attribution, Batch, Trace
from capsx.toolkit import ClassActivationMap, in_range


class TypeMap(ClassActivationMap):
    """Where the capsules of one type are active. It shows what the type looks for, not a class.

    A cell's value is its capsule's length, or its activation where it has one of its own. The
    result's `extras["types"]` has every type's grid, (B, K, *G).

    Args:
        type: counted from 0; by default the mean of all types.
        layer: the capsule layer's name; by default the primary capsules.
        align: `stretch` spreads the grid over the image; `receptive-field` puts each cell where it
            looks.

    Raises:
        NotApplicable: the model has no capsules on a grid.
        CapsxError: the layer has no such type.
    """

    shows_evidence = False
    spatial_axes = ANY_AXES

    def __init__(
        self,
        type: int | None = None,
        layer: str | None = None,
        align: Literal["stretch", "receptive-field"] = "stretch",
    ) -> None:
        super().__init__(layer, align)
        self.type = None if type is None else in_range("type", type, 0)

    @torch.no_grad()
    def first_pass(self, model: Architecture, images: Tensor) -> Trace:
        return model.trace(images, routing=True)

    def attribute(self, model: Architecture, batch: Batch) -> Attribution:
        assert batch.trace
        types = self.capsules(batch).norm(dim=1)
        name = self.layer or next(iter(batch.trace.layers))
        for routed in batch.trace.routing:
            if routed.children.layer == name:
                types = routed.children.activations.reshape(types.shape)
        if self.type is None:
            chosen = types.mean(dim=1, keepdim=True)
        else:
            chosen = types[:, [in_range("type", self.type, 0, types.shape[1] - 1)]]
        return Attribution(
            self.upsample(model, chosen, batch.images)[:, 0], extras={"types": types}
        )
