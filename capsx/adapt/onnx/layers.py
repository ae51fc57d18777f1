"""torch's own layers for the nodes that methods look for by their class.

Grad-CAM finds convolutions so, the randomisation test refits batch norms, and a capped rectifier
rules out an exact vote-map.
"""

from typing import Any

import numpy as np
import torch
from onnx import NodeProto
from torch import nn

from capsx.adapt.onnx.editing import Draft, attributes_of

_CONVOLUTIONS: dict[int, Any] = {3: nn.Conv1d, 4: nn.Conv2d, 5: nn.Conv3d}
_NORMS: dict[int, Any] = {
    2: nn.BatchNorm1d,
    3: nn.BatchNorm1d,
    4: nn.BatchNorm2d,
    5: nn.BatchNorm3d,
}
#: A Clip with a higher cap only guards a root or a logarithm.
_HIGHEST_CAP = 1000


class _Contiguous(nn.Module):
    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return values.contiguous()


def torch_layer(node: NodeProto, draft: Draft) -> nn.Module | None:
    """A layer of the node's first input, if all its others are stored."""
    if node.op_type == "Contiguous":  # a rewrite's own operator
        return _Contiguous()
    if len(node.input) < 2 or [name in draft.constants for name in node.input].count(False) != 1:
        return None
    if node.input[0] in draft.constants or len(node.output) > 1:
        return None
    stored, attributes = [draft.constants[name] for name in node.input[1:]], attributes_of(node)
    if any(each.dtype != np.float32 for each in stored):
        return None
    if node.op_type == "Conv":
        return _convolution(stored, attributes)
    if node.op_type == "MatMul" and stored[0].ndim == 2:
        inputs, outputs = stored[0].shape
        linear = nn.Linear(inputs, outputs, bias=False, device="meta")
        return _filled(linear, weight=stored[0].T)
    if node.op_type == "BatchNormalization":
        kind = _NORMS[draft.sample[node.output[0]].ndim]
        norm = kind(len(stored[0]), eps=attributes.get("epsilon", 1e-5)).eval()
        names = ("weight", "bias", "running_mean", "running_var")
        return _filled(norm, **dict(zip(names, stored, strict=True)))
    if node.op_type == "Clip" and len(stored) == 2 and 0 == stored[0] < stored[1] < _HIGHEST_CAP:
        return nn.Hardtanh(0.0, stored[1].item())
    return None


def _convolution(stored: list[np.ndarray], attributes: dict[str, Any]) -> nn.Module:
    """Its padding is even, after the rewrites."""
    weight, groups = stored[0], attributes.get("group", 1)
    layer = _CONVOLUTIONS[weight.ndim](
        weight.shape[1] * groups,
        len(weight),
        weight.shape[2:],
        stride=attributes.get("strides", 1),
        padding=attributes.get("pads", [])[: weight.ndim - 2] or 0,
        dilation=attributes.get("dilations", 1),
        groups=groups,
        bias=len(stored) > 1,
        device="meta",  # first weights would use up the caller's random numbers
    )
    return _filled(layer, **dict(zip(("weight", "bias"), stored, strict=False)))


def _filled(layer: nn.Module, **values: np.ndarray) -> nn.Module:
    state = {name: torch.from_numpy(value.copy()) for name, value in values.items()}
    layer.load_state_dict(layer.state_dict() | state, assign=True)
    return layer
