"""`tf.map_fn` is exported as a Loop over the batch. Its body is rewritten to take all at once."""

from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper
from onnx.reference import ReferenceEvaluator

from capsx.adapt.onnx.editing import Draft, attributes_of
from capsx.adapt.onnx.reading import name_of
from capsx.core import CapsxError

_BROADCASTING = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Where", "Equal", "Less", "Greater"),
    *("Identity", "Cast", "Sqrt", "Exp", "Log", "Neg", "Abs", "Not", "Reciprocal", "Clip"),
    *("Relu", "LeakyRelu", "Sigmoid", "Tanh", "MatMul"),
}


def rewrite_loops(draft: Draft) -> None:
    for loop in [node for node in draft.nodes if node.op_type == "Loop"]:
        _Map(draft, loop).rewrite()


class _Map:
    def __init__(self, draft: Draft, loop: NodeProto) -> None:
        self.draft, self.loop = draft, loop
        self.body: onnx.GraphProto = attributes_of(loop)["body"]
        #: The values of the first turn.
        self.first: dict[str, Any] = dict(draft.sample)
        #: The outer graph's name for each of the body's tensors.
        self.outer: dict[str, str] = {}
        self.mapped: set[str] = set()  #: tensors that gain a first axis, for the turns
        self.counters: set[str] = set()
        self.changing: set[str] = set()  #: all else that differs by turn, which nothing may need

    def rewrite(self) -> None:
        self._enter()
        for node in self.body.node:
            self._take(node)
        carried = len(self.loop.input) - 2
        results = dict(zip(self.loop.output, self.body.output[1:], strict=True))
        for place, (name, result) in enumerate(results.items()):
            if name not in self.draft.outputs and not self.draft.users(name):
                continue
            if place < carried or result.name not in self.mapped:
                raise self._refusal("its turns depend on one another")
            self.draft.add(self.loop, "Identity", self.outer[result.name])
            self.draft.nodes[self._place() - 1].output[0] = name
        del self.draft.nodes[self._place()]

    def _place(self) -> int:
        return next(place for place, node in enumerate(self.draft.nodes) if node is self.loop)

    def _refusal(self, reason: str) -> CapsxError:
        return CapsxError(
            f"The node {name_of(self.loop)} is a loop that capsx does not support: {reason}. "
            "Write it as a Python loop over range(), or with no loop, and export again."
        )

    def _enter(self) -> None:
        for tensor in self.body.initializer:
            self.first[tensor.name] = numpy_helper.to_array(tensor)
            self.outer[tensor.name] = self.draft.constant(self.first[tensor.name])
        turn, condition, *carried = (each.name for each in self.body.input)
        self.first |= {turn: np.array(0), condition: np.array(True)}
        self.counters.add(turn)
        self.changing |= {turn, condition}
        copies = {n.output[0]: n.input[0] for n in self.body.node if n.op_type == "Identity"}
        for name, start, end in zip(
            carried, self.loop.input[2:], self.body.output[1:], strict=False
        ):
            self.first[name], self.outer[name] = self.draft.sample[start], start
            if copies.get(end.name, end.name) != name:
                self.changing.add(name)
                if self.first[name].dtype.kind == "i" and self.first[name].size == 1:
                    self.counters.add(name)

    def _take(self, node: NodeProto) -> None:
        given, output = [name for name in node.input if name], node.output[0]
        if len(node.output) > 1 or any(each.HasField("g") for each in node.attribute):
            raise self._refusal(f"it holds {name_of(node)}")
        evaluator = ReferenceEvaluator(node, opsets={"": self.draft.opset})
        (self.first[output],) = evaluator.run(None, {name: self.first[name] for name in given})
        inputs = [self.outer.get(name, name) for name in node.input]
        if self._picks_its_element(node):
            self.outer[output] = inputs[0]
            self.mapped.add(output)
        elif self.changing.intersection(given):
            self.changing.add(output)
            if node.op_type in ("Cast", "Identity") and given[0] in self.counters:
                self.counters.add(output)
        elif node.op_type in ("Shape", "Constant") or not self.mapped.intersection(given):
            # All that is alike in every turn is made of weights, or of one element's shape.
            is_fixed = all(name in self.draft.constants for name in inputs if name)
            if is_fixed or (node.op_type == "Shape" and given[0] in self.mapped):
                self.outer[output] = self.draft.constant(self.first[output])
            else:
                self.outer[output] = self._add(node.op_type, *inputs, **attributes_of(node))
        else:
            self.outer[output] = self._for_all_turns(node, inputs)
            self.mapped.add(output)

    def _picks_its_element(self, node: NodeProto) -> bool:
        return (
            node.op_type == "Gather"
            and attributes_of(node).get("axis", 0) == 0
            and node.input[1] in self.counters
            and self.first[node.input[1]].ndim == 0
            and node.input[0] not in self.changing | self.mapped
        )

    def _add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.draft.add(self.loop, operator, *inputs, **attributes)

    def _for_all_turns(self, node: NodeProto, inputs: list[str]) -> str:
        operator, attributes, draft = node.op_type, attributes_of(node), self.draft
        ranks = [np.ndim(self.first.get(name, 0)) for name in node.input]
        fixed = [draft.constants.get(name) for name in inputs]

        def shifted(axes: Any) -> list[int]:
            return [int(axis) + (axis >= 0) for axis in axes]

        if operator in _BROADCASTING and not (operator == "MatMul" and min(ranks) < 2):
            for place, (name, rank) in enumerate(zip(node.input, ranks, strict=True)):
                if name in self.mapped and rank < max(ranks):
                    axes = draft.constant(np.arange(max(ranks) - rank) + 1)
                    inputs[place] = self._add("Unsqueeze", inputs[place], axes)
        elif operator == "Einsum":
            terms, result = attributes["equation"].decode().split("->")
            marked = [
                "Z" + term if name in self.mapped else term
                for name, term in zip(node.input, terms.split(","), strict=True)
            ]
            attributes["equation"] = f"{','.join(marked)}->Z{result}"
        elif operator in ("Reshape", "Squeeze", "Unsqueeze", "Flatten"):
            target = draft.constant([0, *self.first[node.output[0]].shape])
            return self._add("Reshape", inputs[0], target)
        elif operator == "Transpose" and "perm" in attributes:
            attributes["perm"] = [0, *shifted(attributes["perm"])]
        elif operator == "Softmax":
            (attributes["axis"],) = shifted([attributes.get("axis", -1)])
        elif operator == "Concat" and self.mapped.issuperset(node.input):
            (attributes["axis"],) = shifted([attributes["axis"]])
        elif operator == "Tile" and fixed[1] is not None:
            inputs[1] = draft.constant([1, *fixed[1]])
        elif operator == "Slice" and len(fixed) > 3 and fixed[3] is not None:
            inputs[3] = draft.constant(np.array(shifted(fixed[3]), fixed[3].dtype))
        elif operator.startswith("Reduce") and "axes" in attributes:
            attributes["axes"] = shifted(attributes["axes"])
        elif operator.startswith("Reduce") and fixed[-1] is not None:
            inputs[1] = draft.constant(shifted(fixed[-1]))
        else:
            raise self._refusal(f"it holds {name_of(node)}")
        return self._add(operator, *inputs, **attributes)
