"""A torch module that runs an ONNX graph with onnx2fx's operators.

onnx2fx's own modules are generated Python source, which holds names from the file and does not
pickle. Here its calls are kept as data.
"""

import math
import re
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx2fx.graph_builder import GraphBuilder
from onnx2fx.op_registry import get_handler
from torch import Tensor, fx, nn

from capsx.adapt.onnx.editing import Draft
from capsx.adapt.onnx.layers import torch_layer
from capsx.adapt.onnx.layout import Layout
from capsx.adapt.onnx.reading import name_of
from capsx.core import CapsxError
from capsx.core.errors import describe

#: Operators whose further inputs are shapes or axes, which are quickest as lists.
_TAKING_LISTS = {"Reshape", "Squeeze", "Unsqueeze", "Slice", "Tile", "Expand", "ReduceSum"}
#: The inputs that hold numbers which are not learnt, by operator.
_NOT_WEIGHTS = {"BatchNormalization": (3, 4), "OneHot": (1, 2), "Resize": (1, 2), "Gather": (0,)}


class _Result(NamedTuple):
    """Stands for an operator's input or for what one of its calls gave."""

    place: int


class Operator(nn.Module):
    """A node for which torch has no layer, with its weights."""

    def __init__(self, node: onnx.NodeProto, draft: Draft, stored: dict[str, Tensor]) -> None:
        super().__init__()
        names = [name for name in dict.fromkeys(node.input) if name]
        builder = GraphBuilder(
            onnx.ModelProto(opset_import=[onnx.helper.make_opsetid("", draft.opset)])
        )
        for name in _computed_inputs(node, draft):
            builder.env[name] = builder.graph.placeholder("given")
        self.own: list[str] = []  #: the names of its parameters and buffers
        for name in (name for name in names if name in draft.constants):
            value, place = draft.constants[name], list(node.input).index(name)
            if node.op_type in _TAKING_LISTS and place > 0:
                builder.env[name] = value.tolist()
                continue
            builder.env[name] = builder.graph.placeholder("given")
            self.own.append(f"input_{place}")
            tensor = torch.from_numpy(value.copy())
            if _are_weights(value) and place not in _NOT_WEIGHTS.get(node.op_type, ()):
                setattr(self, self.own[-1], stored.setdefault(name, nn.Parameter(tensor)))
            else:
                self.register_buffer(self.own[-1], tensor)
            if not tensor.is_floating_point():  # some operators read their settings from here
                builder.initializer_map[name] = tensor
        handler = get_handler(node.op_type, "", draft.opset)
        assert handler, "a file with other operators has been refused"
        result = handler(builder, node)
        places = {each: _Result(place) for place, each in enumerate(builder.graph.nodes)}
        self.result = places[result].place
        self.calls = []
        for call in (each for each in places if each.op != "placeholder"):
            if call.op != "call_function":
                raise NotImplementedError("it is not made of plain functions")
            args, keywords = fx.map_arg((call.args, call.kwargs), places.__getitem__)
            function = call.target
            if node.op_type == "Div" and _is_float(draft.sample.get(node.output[0])):
                function = torch.div  # the converter's asks for the type in every pass
            self.calls.append((function, _plain(args), _plain(keywords)))

    def forward(self, *inputs: Tensor) -> Any:
        known = [*inputs, *[getattr(self, name) for name in self.own]]
        for function, args, keywords in self.calls:
            given = [known[a.place] if type(a) is _Result else _filled(a, known) for a in args]
            known.append(function(*given, **(keywords and _filled(keywords, known))))
        return known[self.result]


def _computed_inputs(node: onnx.NodeProto, draft: Draft) -> list[str]:
    return [name for name in dict.fromkeys(node.input) if name and name not in draft.constants]


def _is_float(value: np.ndarray | None) -> bool:
    return value is not None and value.dtype.kind == "f"


def _are_weights(value: np.ndarray) -> bool:
    return _is_float(value) and value.size > 1 and bool((value != value.flat[0]).any())


def _plain(argument: Any) -> Any:
    """With ordinary lists and dictionaries in place of fx's, which cannot be copied."""
    if isinstance(argument, dict):
        return {key: _plain(each) for key, each in argument.items()}
    if isinstance(argument, list) or type(argument) is tuple:
        return [_plain(each) for each in argument]
    return argument


def _filled(argument: Any, known: list[Any]) -> Any:
    kind = type(argument)
    if kind is _Result:
        return known[argument.place]
    if kind is list:
        return [_filled(each, known) for each in argument]
    if kind is dict:
        return {key: _filled(each, known) for key, each in argument.items()}
    return argument


class _Step(NamedTuple):
    module: str
    title: str
    inputs: list[str]
    outputs: list[str]


class OnnxNetwork(nn.Module):
    """Takes inputs as capsx lays them out, and gives a decoder's images in the same way."""

    def __init__(self, draft: Draft, layout: Layout) -> None:
        super().__init__()
        self.layout, self.outputs = layout, draft.outputs
        self.label = 0  #: the class that stands in for each input of labels
        stored: dict[str, Tensor] = {}
        self.steps: list[_Step] = []
        #: For each tensor the last module that needs it, after which its memory is freed.
        self.last_uses: dict[str, str] = {}
        #: The outputs that are no reconstruction, and how many steps those need.
        sizes = {name: math.prod(draft.sample[name].shape[1:]) for name in draft.outputs}
        self.scoring = [name for name, size in sizes.items() if size != math.prod(layout.shape)]
        self.scoring = self.scoring or self.outputs
        first = draft.nodes_for(self.scoring)
        self.scoring_steps, taken = len(first), set(map(id, first))
        for node in [*first, *(node for node in draft.nodes if id(node) not in taken)]:
            try:
                operator = torch_layer(node, draft) or Operator(node, draft, stored)
            except Exception as error:  # the converter's own, of any kind
                raise CapsxError(
                    f"capsx does not support the node {name_of(node)}: {describe(error)}"
                ) from error
            name = re.sub(r"\W+", "_", node.name, flags=re.ASCII).strip("_") or node.op_type
            while hasattr(self, name):
                name += f"_{len(self.steps)}"
            self.add_module(name, operator)
            inputs = _computed_inputs(node, draft)
            self.steps.append(_Step(name, name_of(node), inputs, list(node.output)))
            self.last_uses |= {each: name for each in inputs if each not in self.outputs}

    def values(
        self, images: Tensor, keeps_all: bool = False, steps: int | None = None
    ) -> dict[str, Tensor]:
        """The graph's outputs by their names, and with `keeps_all` its other tensors too."""
        values = self.layout.file_inputs(images, self.label)
        modules: dict[str, Any] = self._modules  # far quicker than getattr
        for step in self.steps[:steps]:
            try:
                result = modules[step.module](*[values[name] for name in step.inputs])
            except (RuntimeError, TypeError, ValueError, IndexError) as error:
                if type(error).__module__ != "builtins":  # such as running out of memory
                    raise
                raise RuntimeError(f"the node {step.title} failed: {error}") from error
            results = result if isinstance(result, tuple | list) else [result]
            values.update(zip(step.outputs, results, strict=False))
            for name in () if keeps_all else step.inputs:
                if self.last_uses.get(name) == step.module:
                    del values[name]
        return values

    def forward(self, images: Tensor, labels: Tensor | None = None) -> Tensor | tuple[Tensor, ...]:
        """A decoder runs only if labels are given. Their values do not matter, as with `wrap`."""
        names, steps = self.scoring, self.scoring_steps
        if labels is not None:
            names, steps = self.outputs, len(self.steps)
        values = self.values(images, steps=steps)
        outputs = tuple(self.layout.as_capsx_has_it(values[name]) for name in names)
        return outputs if len(outputs) > 1 else outputs[0]
