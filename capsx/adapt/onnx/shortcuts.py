"""Rewrites that only save time: an export does much that nobody would write in torch."""

from string import ascii_lowercase

import numpy as np
from onnx import NodeProto

from capsx.adapt.onnx.editing import Draft, attributes_of

#: Exporters write an open end of a slice as this or more.
_OPEN_END = 10**9


def drop_whole_slice(draft: Draft, node: NodeProto) -> None:
    """TensorFlow slices every axis of `x[:, None]` and of `x[:, 0]`."""
    if node.op_type != "Slice" or not all(name in draft.constants for name in node.input[1:]):
        return
    starts, ends, *rest = (draft.constants[name] for name in node.input[1:])
    is_whole = ends >= _OPEN_END
    if rest and node.input[0] in draft.sample:
        is_whole |= (np.array(draft.sample[node.input[0]].shape)[rest[0]] == 1) & (ends > 0)
    if not starts.any() and is_whole.all() and all((steps == 1).all() for steps in rest[1:]):
        draft.become(node, "Identity", node.input[0])


def store_target_shape(draft: Draft, node: NodeProto) -> None:
    """A shape in which only the batch's size varies need not be worked out in each pass."""
    result = node.output[0]
    if node.op_type == "Reshape" and result in draft.other_shapes:
        shape = np.array(draft.sample[result].shape)
        varies = shape != draft.other_shapes[result]
        if varies.sum() == 1:
            node.input[1] = draft.constant(np.where(varies, -1, shape))


def multiply_without_copies(draft: Draft, node: NodeProto) -> None:
    """Poses are tiled for each parent, and `matmul` would copy the weights for each image."""
    if node.op_type != "MatMul" or not all(name in draft.sample for name in node.input):
        return
    shapes = [draft.sample[name].shape for name in node.input]
    if min(map(len, shapes)) < 3:
        return
    stack = np.broadcast_shapes(*(shape[:-2] for shape in shapes))
    for place in (0, 1):
        tile = draft.maker(node.input[place], "Tile")
        if tile is None or tile.input[0] not in draft.sample:
            continue
        before, after = draft.sample[tile.input[0]].shape, shapes[place]
        only_spreads = all(one in (1, other) for one, other in zip(before, after, strict=True))
        if not only_spreads or before[-2:] != after[-2:]:
            continue
        if np.broadcast_shapes(before[:-2], shapes[1 - place][:-2]) == stack:
            node.input[place], shapes[place] = tile.input[0], before
    if shapes[0][:-2] != shapes[1][:-2] and any(name in draft.constants for name in node.input):
        axes = ascii_lowercase[: len(stack)]
        left, right = (axes[len(stack) + 2 - len(shape) :] for shape in shapes)
        draft.become(node, "Einsum", *node.input, equation=f"{left}xy,{right}yz->{axes}xz")


def gather_votes_once(draft: Draft, node: NodeProto) -> None:
    """Each `matmul` of routing would otherwise copy votes that lie scattered in memory."""
    result = node.output[0]
    users = [user for user in draft.users(result) if user.op_type == "MatMul"]
    order = attributes_of(node).get("perm", [])[:-2]
    swaps_last_two = node.op_type == "Transpose" and order == list(range(len(order)))
    if len(users) > 1 and not swaps_last_two:
        everyone = draft.users(result)
        gathered = draft.add(everyone[0], "Contiguous", result)
        for user in everyone:
            user.input[:] = [gathered if name == result else name for name in user.input]
