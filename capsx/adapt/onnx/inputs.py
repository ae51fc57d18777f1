"""What a file takes: the shape, the place of the channels, and the range of an image's values."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from capsx.adapt.examples import each_image, prepared_examples
from capsx.adapt.onnx.layout import LabelInput, Layout
from capsx.adapt.onnx.reference import Reference, Values
from capsx.adapt.run.caller import Channels
from capsx.core import CapsxError, Preprocessing, input_noun
from capsx.data.tensors import as_tensor, one_image

_LAYERS = ("Conv", "MatMul", "Gemm", "Einsum")
_MOST_VALUES = 2**28  #: in one batch of inputs
_SETTLE_RANGE = (
    "capsx gives images in [0, 1]. Export the network with its whole preprocessing from there as "
    "its first layers, such as Rescaling(255.0) if it was trained on values from 0 to 255."
)


class Inputs:
    """The file's inputs. The largest holds the images, and the others are taken for labels."""

    def __init__(self, model: onnx.ModelProto, path: str) -> None:
        self.model, self.path = model, path
        weights = {tensor.name for tensor in model.graph.initializer}
        inputs = [each for each in model.graph.input if each.name not in weights]
        inputs.sort(key=lambda each: (len(_sizes(each)), math.prod(_sizes(each)[1:])), reverse=True)
        if not inputs or not 2 <= len(_sizes(inputs[0])) <= 5:
            raise CapsxError(f"{path} has no input for a batch of images, signals or volumes.")
        self.main, *others = inputs
        batch, *self.sizes = _sizes(self.main)  #: 0 where a size is free
        self.fixed_batch = batch or None
        if math.prod(size or 1 for size in _sizes(self.main)) > _MOST_VALUES:
            raise CapsxError(
                f"A batch for {path} has over {_MOST_VALUES} values, which is too many."
            )
        self.takes_bytes = _dtype(self.main) == torch.uint8
        if self.takes_bytes:  # the graph's own cast then changes nothing, and gradients pass
            self.main.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        if _dtype(self.main) != torch.float32:
            raise CapsxError(f"{path} takes {_dtype(self.main)}. Export it for float32 inputs.")
        for other in others:
            sizes = _sizes(other)
            if not sizes or sizes[0] != batch or len(sizes) > 3:
                raise CapsxError(
                    f"{path} has a further input, {other.name!r}, which is no batch of labels. "
                    "Keras 3 exports the statistics of a Normalization layer so: see "
                    '"When it fails" in docs/keras.md.'
                )
        self.labels = tuple(
            LabelInput(each.name, tuple(size or 1 for size in _sizes(each)[1:]), _dtype(each))
            for each in others
        )

    def run(self, reference: Reference, layout: Layout, images: Tensor) -> Values:
        inputs = layout.file_inputs(images)
        return reference.run({name: each.contiguous().numpy() for name, each in inputs.items()})

    def batch_of(self, images: Tensor, count: int) -> Tensor:
        """So many of the images, or as many as the file insists on."""
        return images[torch.arange(self.fixed_batch or count) % len(images)]

    def layout(self, reference: Reference, example: Any) -> Layout:
        sizes = self.sizes
        channels = self._place_of_channels(reference) if all(sizes) else None
        if channels is None:  # the number of channels is never free
            channels = "absent" if len(sizes) == 1 else "last" if sizes[-1] else "first"
        shape = {"first": sizes, "last": [sizes[-1], *sizes[:-1]], "absent": [1, *sizes]}[channels]
        if not all(shape):
            if example is None:
                raise CapsxError(
                    f"{self.path} takes inputs of any size, so capsx cannot tell that of its "
                    "training. Give example= or a data set, or export it for that size."
                )
            own = next(prepared_examples(example, None, len(shape) - 1)).images.shape[1:]
            shape = [size or other for size, other in zip(shape, own, strict=True)]
        layout = Layout(self.main.name, tuple(shape), channels, self.labels)
        if len(shape) == 3 and (self.takes_bytes or self._rescales_bytes(reference, layout)):
            return replace(layout, scale=255.0)
        return layout

    def _leading_nodes(self) -> list[onnx.NodeProto]:
        """Those that the input passes, up to and with the first layer of weights."""
        reached, nodes = {self.main.name}, []
        for node in self.model.graph.node:
            if reached.intersection(node.input) and node.op_type != "Shape":
                reached.update(node.output)
                nodes.append(node)
                if node.op_type in _LAYERS:
                    break
        return nodes

    def _place_of_channels(self, reference: Reference) -> Channels:
        sizes, nodes = self.sizes, self._leading_nodes()
        if len(sizes) == 1:
            return "absent"
        if nodes and nodes[-1].op_type == "Conv":
            as_it_is = Layout(self.main.name, tuple(sizes), "first", self.labels)
            values = self.run(reference, as_it_is, self.batch_of(torch.zeros(1, *sizes), 1))
            count = values[nodes[-1].input[0]].shape[1]
            if sizes[0] == sizes[-1] == count:
                is_moved = any(node.op_type in ("Transpose", "Reshape") for node in nodes)
                return "last" if is_moved else "first"
            if count in (sizes[0], sizes[-1]):
                return "first" if count == sizes[0] else "last"
            if count == 1 and len(sizes) == 2:
                return "absent"
        is_first, is_last = sizes[0] in (1, 3), sizes[-1] in (1, 3)
        if is_first != is_last:
            return "first" if is_first else "last"
        if self.model.producer_name == "tf2onnx":
            return "last"
        raise CapsxError(
            f"{self.path} takes inputs of {tuple(sizes)}, and nothing tells which axis holds the "
            "channels. Export it with an axis of channels that goes into a convolution."
        )

    def _rescales_bytes(self, reference: Reference, layout: Layout) -> bool:
        """Whether the steps before the first layer are made for values from 0 to 255."""
        nodes = self._leading_nodes()
        greys = [self.batch_of(torch.full((1, *layout.shape), grey), 1) for grey in (0.0, 1.0)]
        black, white = (self.run(reference, layout, grey) for grey in greys)
        name = next((n for node in nodes[-1:] for n in node.input if n in black), layout.name)
        change = np.abs(white[name] - black[name])
        moved = change > 1e-6
        if not moved.any():  # each image is standardised, so any range will do
            return False
        gain = np.median(change[moved])
        centre = np.median(np.abs(black[name][moved]) / change[moved])  # what becomes zero
        if 1 / 300 < gain < 1 / 20 or 20 < centre < 255:
            return True
        if gain < 0.5 or centre > 2:
            raise CapsxError(
                f"{self.path} starts by scaling its input by {gain:.3g} round {centre:.3g}, which "
                f"suits neither values from 0 to 1 nor from 0 to 255. {_SETTLE_RANGE}"
            )
        return False

    def refuse_unlike_training(self, layout: Layout, on_noise: Values) -> None:
        """The first batch norm knows how much its input varied in training."""
        norms = (node for node in self.model.graph.node if node.op_type == "BatchNormalization")
        norm = next(norms, None)
        if norm is None or len(layout.shape) != 3:
            return
        given, variance = on_noise[norm.input[0]], on_noise[norm.input[4]]
        # An untrained one has a variance of 1. Bytes would raise it 65,025 times.
        if variance.mean() > max(10, 2000 * given.var()):
            raise CapsxError(
                f"The first batch norm of {self.path} was trained on far larger values than "
                f"images in [0, 1] give it. {_SETTLE_RANGE}"
            )


def examples_for(layout: Layout, example: Any, path: str) -> Tensor:
    """A batch of the file's shape. Files and lists are prepared to it, and a batch must have it."""
    channels, *size = layout.shape
    prepare = Preprocessing(channels, tuple(size))
    if example is None:
        return torch.full((1, *layout.shape), 0.5 if len(size) == 2 else 0.0)
    is_array = isinstance(example, Tensor | np.ndarray)
    if len(size) == 2 and not is_array:
        return torch.stack([prepare(one_image(e, "example").cpu()) for e in each_image(example)])
    ways = prepared_examples(example, None, len(size))
    if isinstance(example, list | tuple) and all(np.ndim(e) == len(size) + 1 for e in example):
        return torch.stack([prepare(as_tensor(each, "example").cpu()) for each in example])
    for way in ways:
        if way.images.shape[1:] == layout.shape:
            if way.fault:
                raise way.fault
            return way.images.cpu()
    raise CapsxError(
        f"{path} takes {input_noun(len(size))}s of {layout.shape}, with the channels first as "
        f"everywhere in capsx, but example= has the shape {tuple(np.shape(example))}."
    )


def _sizes(value: onnx.ValueInfoProto) -> list[int]:
    return [max(axis.dim_value, 0) for axis in value.type.tensor_type.shape.dim]


def _dtype(value: onnx.ValueInfoProto) -> torch.dtype:
    kind = onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()
    dtype = getattr(torch, kind, None)
    if not isinstance(dtype, torch.dtype):
        raise CapsxError(f"The input {value.name!r} is no tensor of numbers.")
    return dtype
