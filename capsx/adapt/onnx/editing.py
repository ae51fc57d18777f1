"""An ONNX graph in a form that is easy to rewrite."""

import copy
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from capsx.adapt.onnx.reading import opset_of

#: Operators that only rearrange their first input.
MOVES = {"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Identity", "Flatten", "Slice", "Tile"}
PRODUCTS = {"MatMul", "Mul", "Einsum"}


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


class Draft:
    """The nodes in running order. A rewritten node keeps its output's name and value."""

    def __init__(
        self, model: onnx.ModelProto, sample: dict[str, Any], other_sample: dict[str, Any]
    ) -> None:
        self.opset = opset_of(model)
        self.nodes: list[NodeProto] = [copy.deepcopy(node) for node in model.graph.node]
        self.constants = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
        self.outputs = [output.name for output in model.graph.output]
        #: The value of each of the file's tensors in one pass.
        self.sample = self.constants | sample
        #: Their shapes in a pass of another batch size, if the file takes one.
        self.other_shapes = {name: getattr(v, "shape", ()) for name, v in other_sample.items()}
        self._makers = {name: node for node in self.nodes for name in node.output}
        self._numbers = count()

    def maker(self, name: str, *operators: str) -> NodeProto | None:
        """The node that makes a tensor, if it is one of these operators."""
        node = self._makers.get(name)
        is_live = node is not None and name not in self.constants
        return node if node and is_live and node.op_type in operators else None

    def users(self, name: str) -> list[NodeProto]:
        return [node for node in self.nodes if name in node.input]

    def users_after_moves(self, name: str) -> list[NodeProto]:
        found = []
        for node in self.users(name):
            found += self.users_after_moves(node.output[0]) if node.op_type in MOVES else [node]
        return found

    def axes_of(self, node: NodeProto) -> list[int] | None:
        """They are an attribute or the second input, by the operator and its version."""
        if len(node.input) > 1 and node.input[1] in self.constants:
            return [int(axis) for axis in self.constants[node.input[1]].flat]
        return attributes_of(node).get("axes")

    def new_name(self) -> str:
        names = (f"capsx:{number}" for number in self._numbers)
        return next(name for name in names if name not in self.sample)

    def constant(self, value: Any) -> str:
        name = self.new_name()
        self.constants[name] = np.asarray(value)
        return name

    def add(self, before: NodeProto, operator: str, *inputs: str, **attributes: Any) -> str:
        """Put a new node before another, and return the name of its output."""
        node = helper.make_node(operator, inputs, [self.new_name()], before.name, **attributes)
        place = next(place for place, each in enumerate(self.nodes) if each is before)
        self.nodes.insert(place, node)
        self._makers[node.output[0]] = node
        return node.output[0]

    def become(self, node: NodeProto, operator: str, *inputs: str, **attributes: Any) -> None:
        node.CopyFrom(helper.make_node(operator, inputs, node.output[:1], node.name, **attributes))

    def nodes_for(self, outputs: list[str]) -> list[NodeProto]:
        needed, kept = set(outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output) - self.constants.keys():
                kept.append(node)
                needed.update(filter(None, node.input))
        return kept[::-1]

    def tidy(self) -> None:
        """Bypass each Identity, and drop what no output needs."""
        sources: dict[str, str] = {}
        for node in self.nodes:
            node.input[:] = [sources.get(name, name) for name in node.input]
            if node.op_type == "Identity":
                sources[node.output[0]] = node.input[0]
                if node.output[0] in self.sample:
                    self.sample[node.input[0]] = self.sample[node.output[0]]
        self.nodes = self.nodes_for(self.outputs)
        needed = {name for node in self.nodes for name in node.input}
        self.constants = {name: value for name, value in self.constants.items() if name in needed}
        self._makers = {name: node for node in self.nodes for name in node.output}
