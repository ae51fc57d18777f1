"""Small capsule networks as ONNX graphs, written in the ways that tf2onnx exports Keras's."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SIDE, CHILDREN, POSE, CLASSES, DIMENSIONS = 12, 18, 4, 3, 6


class GraphWriter:
    """`graph.Relu(x)` adds a node. Inputs that are not names become initializers."""

    def __init__(self, prefix="n"):
        self.prefix, self.nodes, self.stored = prefix, [], []
        self.random = np.random.default_rng(0)

    def weights(self, *shape, spread=0.3):
        return self.random.normal(0, spread, shape).astype(np.float32)

    def name_of(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.stored.append(numpy_helper.from_array(array, f"{self.prefix}/w{len(self.stored)}"))
        return self.stored[-1].name

    def __getattr__(self, operator):
        def add(*inputs, **attributes):
            name = f"{self.prefix}/{operator}_{len(self.nodes)}"
            names = [self.name_of(each) for each in inputs]
            self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
            return name

        return add

    def model(self, inputs, outputs):
        """Both map names to shapes."""
        given, made = ([value_info(*each) for each in side.items()] for side in (inputs, outputs))
        graph = helper.make_graph(self.nodes, "network", given, made, self.stored)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def value_info(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def _length(graph, vectors, habits):
    squared = graph.ReduceSum(graph.Mul(vectors, vectors), [-1])
    if "norm" not in habits:
        return graph.Sqrt(graph.Add(squared, 1e-9))
    root, is_zero = graph.Sqrt(graph.Max(squared, 1.2e-38)), graph.Equal(squared, 0.0)
    kept = graph.Mul(root, graph.Cast(graph.Not(is_zero), to=1))
    zeros = graph.ConstantOfShape(graph.Shape(squared))
    return graph.Add(graph.Mul(graph.Cast(is_zero, to=1), zeros), kept)


def _squash(graph, vectors, habits):
    length = _length(graph, vectors, habits)
    return graph.Div(graph.Mul(vectors, length), graph.Add(1.0, graph.Mul(length, length)))


def _mapped_product(graph, weights, tiled, habits):
    body = GraphWriter("body")
    element = body.Gather(tiled, "turn")
    if "batch_dot" in habits:  # it reads the element's shape, and multiplies rows
        rows = body.Transpose(body.Reshape(element, body.Shape(element)), perm=[0, 1, 3, 2])
        product = body.MatMul(rows, body.Transpose(weights, perm=[0, 1, 3, 2]))
        result = body.Unsqueeze(body.Squeeze(product), [-1])
    else:
        result = body.MatMul(weights, element)
    flag = TensorProto.BOOL
    inputs = [value_info("turn", [], TensorProto.INT64), value_info("goes_on", [], flag)]
    outputs = [value_info(body.Identity("goes_on"), [], flag), value_info(result, None)]
    turns = graph.Gather(graph.Shape(tiled), 0)
    inner = helper.make_graph(body.nodes, "body", inputs, outputs, body.stored)
    return graph.Loop(turns, True, body=inner)


def _votes(graph, poses, habits, batch):
    """(B, classes, children, dimensions)."""
    if "conv1d" in habits:
        row = graph.Transpose(graph.Unsqueeze(poses, [1]), perm=[0, 3, 1, 2])
        votes = graph.Conv(row, graph.weights(CLASSES * DIMENSIONS, POSE, 1, 1))
        votes = graph.Transpose(graph.Squeeze(votes, [2]), perm=[0, 2, 1])
        votes = graph.Reshape(votes, [batch, CHILDREN, CLASSES, DIMENSIONS])
        return graph.Transpose(votes, perm=[0, 2, 1, 3])
    weights = graph.name_of(graph.weights(CLASSES, CHILDREN, DIMENSIONS, POSE))
    tiled = graph.Tile(graph.Unsqueeze(poses, [1, 4]), [1, CLASSES, 1, 1, 1])
    if "map_fn" not in habits:
        return graph.Squeeze(graph.MatMul(weights, tiled), [4])
    votes = _mapped_product(graph, weights, tiled, habits)
    return graph.Squeeze(votes) if batch > 1 else graph.Squeeze(votes, [4])


def _route(graph, votes, habits, batch):
    def softmax(logits):
        if "softmax" not in habits:
            return graph.Softmax(logits, axis=1)
        powers = graph.Exp(graph.Sub(logits, graph.ReduceMax(logits, axes=[1])))
        return graph.Div(powers, graph.ReduceSum(powers, [1]))

    across = graph.Transpose(votes, perm=[0, 1, 3, 2])
    if batch > 0:  # the exporter has worked the first iteration's couplings out
        logits, couplings = None, np.full((batch, CLASSES, 1, CHILDREN), 1 / CLASSES)
    else:
        logits = graph.ConstantOfShape(graph.Shape(graph.Slice(across, [0], [1], [2])))
        couplings = softmax(logits)
    for _ in range(2):
        agreement = graph.MatMul(_squash(graph, graph.MatMul(couplings, votes), habits), across)
        logits = graph.Add(logits, agreement) if logits else agreement
        couplings = softmax(logits)
    return graph.Squeeze(_squash(graph, graph.MatMul(couplings, votes), habits), [2])


def capsule_network(*habits, batch=-1, channels=3, first_steps=lambda graph, images: images):
    """For channels-last images of 12 x 12, or with "signal" for signals of 36 samples."""
    graph, rows = GraphWriter(), batch if batch > 0 else "batch"
    inputs = {"x": [rows, SIDE, SIDE, channels]}
    given, kernels, strides, pads = first_steps(graph, "x"), (3, 3), [2, 2], [0, 0, 1, 1]
    if "signal" in habits:
        inputs = {"x": [rows, 36, channels]}
        given, kernels, strides, pads = graph.Unsqueeze(given, [1]), (1, 3), [1, 2], [0, 0, 0, 1]
    features = graph.Transpose(given, perm=[0, 3, 1, 2])
    weights = graph.weights(16, channels, *kernels)
    features = graph.Conv(features, weights, graph.weights(16), strides=strides, pads=pads)
    if "norm of bytes" in habits or "batch norm" in habits:
        variance = (1 + graph.weights(16) ** 2) * (5000 if "norm of bytes" in habits else 1)
        statistics = [1 + graph.weights(16), graph.weights(16), graph.weights(16), variance]
        features = graph.BatchNormalization(features, *statistics)
    features = graph.Clip(features, 0.0, 6.0) if "relu6" in habits else graph.Relu(features)
    weights = graph.weights(8, 16, *kernels)
    features = graph.Conv(features, weights, strides=strides, auto_pad="SAME_UPPER")
    poses = graph.Reshape(graph.Transpose(features, perm=[0, 2, 3, 1]), [batch, CHILDREN, POSE])
    votes = _votes(graph, _squash(graph, poses, habits), habits, batch)
    capsules = _route(graph, votes, habits, batch)
    scores = graph.Squeeze(_length(graph, capsules, habits), [-1])
    if "labels" in habits:
        inputs["y"] = [rows, CLASSES]
    if "labelled scores" in habits:
        scores = graph.Mul(scores, "y")
    outputs = {scores: [rows, CLASSES]}
    if "decoder" in habits:
        mask = "y"
        if "labels" not in habits:
            mask = graph.OneHot(graph.ArgMax(scores, axis=1, keepdims=0), [CLASSES], [0.0, 1.0])
        masked = graph.Mul(capsules, graph.Unsqueeze(mask, [2]))
        flat = graph.Reshape(masked, [batch, CLASSES * DIMENSIONS])
        small = graph.MatMul(flat, graph.weights(CLASSES * DIMENSIONS, 72))
        small, weights = graph.Reshape(small, [batch, 2, 6, 6]), graph.weights(2, channels, 3, 3)
        drawn = graph.Sigmoid(graph.ConvTranspose(small, weights, strides=strides, pads=pads))
        outputs[graph.Transpose(drawn, perm=[0, 2, 3, 1])] = inputs["x"]
    return graph.model(inputs, outputs)


def saved(model, folder):
    onnx.save(model, folder / "network.onnx")
    return folder / "network.onnx"
