"""Rewrites that change no value, so that capsules and routing look as they do in torch."""

import numpy as np
from onnx import NodeProto

from capsx.adapt.onnx import shortcuts
from capsx.adapt.onnx.editing import MOVES, PRODUCTS, Draft, attributes_of
from capsx.adapt.onnx.loops import rewrite_loops

#: Folding these would hide routing's first iteration, or repeat weights.
_NOT_FOLDED = {"ConstantOfShape", "Softmax", "Exp", "Expand", "Tile", "Loop"}


def rewrite(draft: Draft, num_axes: int) -> None:
    _fold_constants(draft)
    rewrite_loops(draft)
    draft.tidy()
    for step in (
        shortcuts.drop_whole_slice,
        shortcuts.store_target_shape,
        _name_squeezed_axes,
        _unguard_norm,
        _join_softmax,
        _multiply_votes,
        _pad_apart,
        *([_convolve_signal] if num_axes == 1 else []),
        _crop_transposed_convolution,
        _restore_first_couplings,
        shortcuts.multiply_without_copies,
        shortcuts.gather_votes_once,
    ):
        for node in list(draft.nodes):
            step(draft, node)
        draft.tidy()


def _fold_constants(draft: Draft) -> None:
    """Weights then reach their layers directly."""
    for node in draft.nodes:
        is_fixed = all(name in draft.constants for name in node.input if name)
        if is_fixed and node.op_type not in _NOT_FOLDED and not node.op_type.startswith("Random"):
            draft.constants |= {name: draft.sample[name] for name in node.output if name}


def _name_squeezed_axes(draft: Draft, node: NodeProto) -> None:
    """A bare `tf.squeeze` would also remove the axis of a batch of one."""
    if node.op_type == "Squeeze" and len(node.input) == 1:
        axes = np.flatnonzero(np.array(draft.sample[node.input[0]].shape) == 1)
        inputs = [node.input[0], draft.constant(axes)]
        draft.become(node, *(["Squeeze", *inputs] if len(axes) else ["Identity", inputs[0]]))


def _unguard_norm(draft: Draft, node: NodeProto) -> None:
    """`tf.norm` is `where(s == 0, 0, sqrt(max(s, tiny)))`, which the root alone is within 1e-19."""
    if node.op_type == "Where":
        condition, otherwise, root = node.input
        if _is_zero(draft, otherwise) and _guards(draft, condition, root):
            draft.become(node, "Identity", root)
    elif node.op_type == "Mul":  # tf2onnx writes a Where as a sum of two masked terms
        for mask, root in (node.input[:], node.input[::-1]):
            cast = draft.maker(mask, "Cast")
            negation = cast and draft.maker(cast.input[0], "Not")
            if negation and _guards(draft, negation.input[0], root):
                draft.become(node, "Identity", root)
    elif node.op_type == "Add":
        for kept, other in (node.input[:], node.input[::-1]):
            copy, term = draft.maker(kept, "Identity"), draft.maker(other, "Mul")
            if copy and term and any(_is_zero(draft, name) for name in term.input):
                draft.become(node, "Identity", kept)


def _guards(draft: Draft, condition: str, value: str) -> bool:
    """Whether the condition is `s == 0` and the value `sqrt(max(s, tiny))`."""
    test, root = draft.maker(condition, "Equal"), draft.maker(value, "Sqrt")
    floor = root and draft.maker(root.input[0], "Max")
    if not (test and floor and test.input[0] in floor.input and _is_zero(draft, test.input[1])):
        return False
    return any(np.max(draft.constants.get(name, 1)) < 1e-30 for name in floor.input)


def _is_zero(draft: Draft, name: str) -> bool:
    if name in draft.constants:
        return not draft.constants[name].any()
    if spread := draft.maker(name, "Expand"):
        return _is_zero(draft, spread.input[0])
    return bool(draft.maker(name, "ConstantOfShape")) and not np.any(draft.sample.get(name, 1))


def _join_softmax(draft: Draft, node: NodeProto) -> None:
    """`exp(x - max(x)) / sum(exp(x - max(x)))`, with or without the maximum."""
    if node.op_type != "Div":
        return
    power, total = draft.maker(node.input[0], "Exp"), draft.maker(node.input[1], "ReduceSum")
    if not (power and total and total.input[0] == node.input[0]):
        return
    axes, logits = draft.axes_of(total), power.input[0]
    if not axes or len(axes) > 1 or not attributes_of(total).get("keepdims", 1):
        return
    shift = draft.maker(logits, "Sub")
    largest = shift and draft.maker(shift.input[1], "ReduceMax")
    if shift and largest and largest.input[0] == shift.input[0] and draft.axes_of(largest) == axes:
        logits = shift.input[0]
    draft.become(node, "Softmax", logits, axis=axes[0])


def _multiply_votes(draft: Draft, node: NodeProto) -> None:
    """Votes by `conv1d` are a pointwise convolution, whose output routing multiplies many times."""
    weights = draft.constants.get(node.input[1]) if node.op_type == "Conv" else None
    if weights is None or len(node.input) > 2 or set(weights.shape[2:]) != {1}:
        return
    attributes, shape = attributes_of(node), draft.sample[node.output[0]].shape
    is_plain = attributes.get("group", 1) == 1 and not any(attributes.get("pads", ()))
    is_a_list = weights.ndim == 3 or 1 in shape[2:]
    products = [n for n in draft.users_after_moves(node.output[0]) if n.op_type in PRODUCTS]
    is_routed = sum(len(set(product.input)) > 1 for product in products) > 1
    if is_plain and is_a_list and is_routed and set(attributes.get("strides", [1])) == {1}:
        last = weights.ndim - 1
        poses = draft.add(node, "Transpose", node.input[0], perm=[0, *range(2, last + 1), 1])
        matrix = draft.constant(weights.reshape(weights.shape[:2]).T)
        votes = draft.add(node, "MatMul", poses, matrix)
        draft.become(node, "Transpose", votes, perm=[0, last, *range(1, last)])


def _pad_apart(draft: Draft, node: NodeProto) -> None:
    """A torch convolution pads both ends of an axis alike, and Keras's "same" may not."""
    if node.op_type != "Conv":
        return
    attributes = attributes_of(node)
    mode = attributes.pop("auto_pad", b"NOTSET")
    kernel = np.array(draft.sample[node.input[1]].shape[2:])
    starts, ends = np.reshape(attributes.pop("pads", [0] * 2 * len(kernel)), (2, -1))
    if mode.startswith(b"SAME"):
        size, steps = draft.sample[node.input[0]].shape[2:], draft.sample[node.output[0]].shape[2:]
        reach = (np.array(steps) - 1) * attributes.get("strides", 1) + 1
        total = np.maximum(reach + (kernel - 1) * attributes.get("dilations", 1) - size, 0)
        starts = total // 2 if mode == b"SAME_UPPER" else total - total // 2
        ends = total - starts
    given = node.input[0]
    if (starts == ends).all():
        attributes["pads"] = [*starts.tolist(), *ends.tolist()]
    else:
        given = draft.add(node, "Pad", given, draft.constant([0, 0, *starts, 0, 0, *ends]))
    draft.become(node, "Conv", given, *filter(None, node.input[1:]), **attributes)


def _convolve_signal(draft: Draft, node: NodeProto) -> None:
    """A Conv1D is exported as a 2-D convolution of one row."""
    weights = draft.constants.get(node.input[1]) if node.op_type == "Conv" else None
    if weights is None or weights.ndim != 4 or weights.shape[2] != 1:
        return
    attributes = attributes_of(node)
    pads = attributes.pop("pads", [0] * 4)
    if draft.sample[node.output[0]].shape[2] != 1 or attributes.get("strides", [1])[0] != 1:
        return
    for name in attributes.keys() & {"strides", "dilations", "kernel_shape"}:
        attributes[name] = attributes[name][1:]
    rows, kernel = draft.constant([2]), draft.constant(weights[:, :, 0])
    signal = draft.add(node, "Squeeze", node.input[0], rows)
    result = draft.add(node, "Conv", signal, kernel, *node.input[2:], pads=pads[1::2], **attributes)
    draft.become(node, "Unsqueeze", result, rows)


def _crop_transposed_convolution(draft: Draft, node: NodeProto) -> None:
    """The converter gets uneven padding wrong, so the whole output is made and then cropped."""
    if node.op_type != "ConvTranspose":
        return
    attributes = attributes_of(node)
    kernel = np.array(draft.sample[node.input[1]].shape[2:])
    size = np.array(draft.sample[node.output[0]].shape[2:])
    steps = np.array(draft.sample[node.input[0]].shape[2:]) - 1
    whole = steps * attributes.get("strides", 1) + (kernel - 1) * attributes.get("dilations", 1) + 1
    spare = np.maximum(whole + attributes.pop("output_padding", 0) - size, 0)
    mode, pads = attributes.pop("auto_pad", b"NOTSET"), attributes.pop("pads", [0] * len(size))
    starts = np.array(pads[: len(size)])
    if attributes.pop("output_shape", None) or mode.startswith(b"SAME"):
        starts = spare // 2 if mode == b"SAME_UPPER" else spare - spare // 2
    beyond = np.maximum(starts + size - whole, 0).tolist()
    made = draft.add(node, "ConvTranspose", *node.input, output_padding=beyond, **attributes)
    limits = (starts, starts + size, np.arange(len(size)) + 2)
    draft.become(node, "Slice", made, *map(draft.constant, limits))


def _restore_first_couplings(draft: Draft, node: NodeProto) -> None:
    """At a fixed batch size, the exporter works out the first softmax and stores its result."""
    if node.op_type not in PRODUCTS or len(node.input) != 2:
        return
    for place, name in enumerate(node.input):
        stored = draft.constants.get(name)
        if stored is None or stored.ndim < 2 or (stored != stored.flat[0]).any():
            continue
        votes = _before_moves(draft, node.input[1 - place])
        factors = [n for product in draft.users_after_moves(votes) for n in product.input]
        for factor in factors:
            later = draft.maker(_before_moves(draft, factor), "Softmax")
            if later is None or later.output[0] not in draft.sample:
                continue
            shape, axis = draft.sample[later.output[0]].shape, attributes_of(later).get("axis", -1)
            if np.prod(shape) == stored.size and np.isclose(stored.flat[0] * shape[axis], 1):
                zeros = draft.constant(np.zeros(shape, stored.dtype))
                couplings = draft.add(node, "Softmax", zeros, axis=axis)
                target = draft.constant(stored.shape)
                node.input[place] = draft.add(node, "Reshape", couplings, target)
                return


def _before_moves(draft: Draft, name: str) -> str:
    while move := draft.maker(name, *MOVES):
        name = move.input[0]
    return name
