"""ONNX Runtime's run of the file as it is, which the torch module must match."""

from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch

from capsx.adapt.onnx.network import OnnxNetwork
from capsx.adapt.onnx.reading import name_of
from capsx.core import CapsxError
from capsx.core.errors import describe

#: The largest difference, as a share of a tensor's largest value.
_TOLERANCE = 1e-4
Values = dict[str, Any]


class Reference:
    """Gives the value of every tensor in the graph."""

    def __init__(self, model: onnx.ModelProto, path: str) -> None:
        self.model, self.path = model, path
        exposed = onnx.ModelProto()
        exposed.CopyFrom(model)
        outputs = {output.name for output in model.graph.output}
        inner = [name for node in model.graph.node for name in node.output if name]
        exposed.graph.output.extend(onnx.ValueInfoProto(name=n) for n in inner if n not in outputs)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            self._session = onnxruntime.InferenceSession(
                exposed.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # its errors have no common base
            raise CapsxError(f"ONNX Runtime cannot load {path}: {describe(error)}") from error

    def run(self, inputs: Values) -> Values:
        names = [output.name for output in self._session.get_outputs()]
        try:
            return inputs | dict(zip(names, self._session.run(names, inputs), strict=True))
        except Exception as error:
            raise CapsxError(f"ONNX Runtime cannot run {self.path}: {describe(error)}") from error

    def check(self, network: OnnxNetwork, images: torch.Tensor, expected: Values) -> None:
        """Refuse a network whose outputs for `images` are not the `expected` ones."""
        try:
            with torch.no_grad():
                found = network.values(images, keeps_all=True)
        except RuntimeError as error:
            raise CapsxError(f"{self.path} cannot be run in torch: {error}") from error
        if all(agree(found[name], expected[name]) for name in network.outputs):
            return
        node = next(
            node
            for node in self.model.graph.node
            if any(name in found and not agree(found[name], expected[name]) for name in node.output)
        )
        raise CapsxError(
            f"In torch, {self.path} does not give what it gives in ONNX Runtime. The first node "
            f"that differs is {name_of(node)}. Write that step in another way, and export again."
        )


def agree(found: torch.Tensor, expected: np.ndarray) -> bool:
    if found.shape != expected.shape:
        return False
    largest = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
    tolerance = _TOLERANCE * largest + 1e-12
    return np.allclose(found.numpy(), expected, rtol=0, atol=tolerance, equal_nan=True)
