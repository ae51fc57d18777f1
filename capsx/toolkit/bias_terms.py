"""The constants that a forward pass adds, so that their terms in a score can be summed."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

_CONVOLUTIONS = {f"{kind}{axes}d" for kind in ("conv", "conv_transpose") for axes in (1, 2, 3)}
#: The signs of the two operands.
_SUMS = {
    **dict.fromkeys(("add", "radd", "iadd"), (1, 1)),
    **dict.fromkeys(("sub", "isub", "subtract"), (1, -1)),
    "rsub": (-1, 1),
}
_PRODUCTS_WITH_BIAS = {"addmm", "baddbmm"}


class Biases(TorchFunctionMode):
    """Notes each constant that is added to what came from the image, and adds a zero beside it.

    The zero's gradient is the constant's. The image must require gradients, and no parameter may.
    """

    def __init__(self) -> None:
        super().__init__()
        self.constants: list[Tensor] = []
        self.zeros: list[Tensor] = []
        # A held tensor has no gradient, but it varies with the image, so it is no bias.
        self._held = WeakIdKeyDictionary()

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        varies = [self._varies(argument) for argument in args]
        result = function(*args, **kwargs)
        if not isinstance(result, Tensor) or not result.requires_grad:
            if any(varies) and not _takes_only_a_shape(name, varies):
                self._held.update(dict.fromkeys(_tensors(result), True))
            return result
        constant = self._added_constant(name.strip("_"), args, kwargs, varies, result)
        if constant is None or not torch.is_grad_enabled():
            return result
        self.constants.append(torch.as_tensor(constant).to(result).detach().clone())
        self.zeros.append(torch.zeros_like(self.constants[-1], requires_grad=True))
        return result.add_(self.zeros[-1])

    def _varies(self, thing: Any) -> bool:
        return any(tensor.requires_grad or tensor in self._held for tensor in _tensors(thing))

    def _added_constant(
        self, name: str, args: Any, kwargs: dict[str, Any], varies: list[bool], result: Tensor
    ) -> Tensor | float | None:
        """In a shape that broadcasts to the result."""
        if name in _SUMS and len(args) == 2 and not kwargs and not all(varies):
            side = varies.index(False)
            return _SUMS[name][side] * args[side]
        if name in _PRODUCTS_WITH_BIAS and args and not varies[0]:
            return kwargs.get("beta", 1) * args[0]
        if name == "linear" or name in _CONVOLUTIONS:
            bias = args[2] if len(args) > 2 else kwargs.get("bias")
            if bias is None or self._varies(bias):
                return None
            return bias if name == "linear" else _along_channels(bias, result)
        if name == "batch_norm" and len(args) == 3 and kwargs.get("training") is False:
            zero = result.new_zeros(1, result.shape[1])
            shift = torch.nn.functional.batch_norm(zero, *args[1:], **kwargs)
            return _along_channels(shift, result)
        return None


def _takes_only_a_shape(name: str, varies: list[bool]) -> bool:
    if name.startswith("new_") or name.endswith("_like"):
        return True
    return (name == "to" or name.endswith("_as")) and not varies[0]


def _along_channels(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.ndim - 2))


def _tensors(thing: Any) -> Iterator[Tensor]:
    items = thing if isinstance(thing, list | tuple) else [thing]
    return (item for item in items if isinstance(item, Tensor))
