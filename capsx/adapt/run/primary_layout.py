"""Where the primary capsules lie in a forward pass."""

from dataclasses import dataclass

import torch
from torch import Tensor

from capsx.adapt.record.taps import Tap


@dataclass
class Layout:
    """Where the primary capsules are tapped, and how their values are arranged there."""

    tap: Tap
    batch_axis: int
    #: (Z, K, *G): where each element lies among one image's values.
    places: Tensor
    description: str

    @property
    def has_grid(self) -> bool:
        return self.places.shape[2:].numel() > 1

    def move_to(self, device: torch.device) -> None:
        """Keep `places` beside the model, so that no pass uploads them."""
        self.places = self.places.to(device)

    def _rows(self, tensor: Tensor, count: int) -> Tensor:
        return tensor.movedim(self.batch_axis, 0).reshape(count, -1)

    def read(self, tensor: Tensor, count: int) -> Tensor:
        """(count, Z, K, *G)."""
        return self._rows(tensor, count)[:, self.places.to(tensor.device)]

    def write(self, tensor: Tensor, capsules: Tensor) -> Tensor:
        """The tensor, with its capsules taken from `capsules`."""
        places = self.places.flatten().to(tensor.device)
        rows = self._rows(tensor, len(capsules)).index_copy(1, places, capsules.flatten(1))
        shape = tensor.movedim(self.batch_axis, 0).shape
        return rows.reshape(shape).movedim(0, self.batch_axis).contiguous()
