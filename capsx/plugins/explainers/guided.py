"""Captum's methods that change how gradients pass a rectifier."""

import warnings
from collections.abc import Callable
from typing import Any

from captum import attr
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from capsx.core import ANY_AXES, Architecture, Batch, NotApplicable
from capsx.toolkit import CaptumExplainer

_RECTIFIERS = {
    "relu",
    "leaky_relu",
    "relu6",
    "prelu",
    "rrelu",
    "elu",
    "selu",
    "celu",
    "gelu",
    "silu",
}


def _is_rectifier(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if name == "hardtanh":  # what nn.ReLU6 calls; it rectifies only if its floor is 0
        floor = args[1] if len(args) > 1 else kwargs.get("min_val", -1)
        return floor == 0
    return name in _RECTIFIERS


class _Gate(nn.ReLU):
    """An nn.ReLU to Captum, which hooks no other kind; it applies whichever rectifier it is given."""

    rectify: Callable[[Tensor], Tensor]

    def forward(self, values: Tensor) -> Tensor:
        return self.rectify(values)


class _ThroughGate(TorchFunctionMode):
    """While active, sends every call of a rectifier through the gate, and counts those calls."""

    def __init__(self, gate: _Gate) -> None:
        super().__init__()
        self.gate = gate
        self.rectifier_calls = 0

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if not (_is_rectifier(name.rstrip("_"), args, kwargs) and args and args[0].requires_grad):
            return function(*args, **kwargs)
        self.rectifier_calls += 1
        self.gate.rectify = lambda values: function(values, *args[1:], **kwargs)
        # The copies keep Captum's hooks off tensors that a skip connection also uses.
        rectified = self.gate(args[0].clone()).clone()
        in_place = name.endswith("_") or kwargs.get("inplace")
        return args[0].copy_(rectified) if in_place else rectified


class _Gated(nn.Module):
    """The model with every rectifier, module or function, leaky or not, sent through one gate."""

    def __init__(self, model: Architecture) -> None:
        super().__init__()
        self.gate = _Gate()
        self.run = model.__call__  # not a submodule, or Captum would hook its ReLUs twice

    def forward(self, images: Tensor) -> Tensor:
        with _ThroughGate(self.gate) as mode:
            scores = self.run(images)
        if not mode.rectifier_calls:
            raise NotApplicable("The model has no rectifier, so this would be the plain gradient.")
        return scores


class GuidedBackprop(CaptumExplainer):
    """Only positive gradients pass each rectifier (Springenberg et al. 2015), by Captum.

    The map is the gradient of the target's score at the image, except that a rectifier f passes
    back `relu(f′ · g)` of the gradient g that reaches it.

    Paper: <https://arxiv.org/abs/1412.6806>

    Raises:
        NotApplicable: the model has no rectifier.
    """

    method = attr.GuidedBackprop
    revision = 2
    spatial_axes = ANY_AXES

    def make(self, model: Architecture) -> Any:
        return type(self).method(_Gated(model))

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Setting backward hooks")
            return super().attribute(model, batch)


class Deconvolution(GuidedBackprop):
    """Positive gradients pass each rectifier, open or shut (Zeiler and Fergus 2014), by Captum.

    As `guided-backprop`, but a rectifier passes back `relu(g)` of the gradient g that reaches it.

    Paper: <https://arxiv.org/abs/1311.2901>

    Raises:
        NotApplicable: the model has no rectifier.
    """

    method = attr.Deconvolution
