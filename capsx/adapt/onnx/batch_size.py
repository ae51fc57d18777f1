"""Freeing a graph that was exported for one batch size. The caller checks the result."""

import numpy as np
from onnx import NodeProto

from capsx.adapt.onnx.editing import PRODUCTS, Draft

_TAKING_BATCHES = {*PRODUCTS, "Add", "Sub", "Softmax", "Exp", "Max", "Where"}


def free_batch_size(draft: Draft, images: str, size: int) -> None:
    first = draft.nodes[0]
    shape = draft.add(first, "Shape", images)
    batch = draft.add(first, "Slice", shape, draft.constant([0]), draft.constant([1]))
    batched = {images}
    for node in list(draft.nodes):
        if node.op_type in _TAKING_BATCHES and _spread_constants(draft, node, batch, size):
            batched.update(node.output)
        if node.op_type == "Reshape" and node.input[0] in batched:
            _open_target(draft, node, size)
        if batched.intersection(node.input):
            batched.update(node.output)
    draft.tidy()


def _open_target(draft: Draft, node: NodeProto, size: int) -> None:
    target = draft.constants.get(node.input[1])
    if target is None:
        return
    if node.output[0] in draft.sample:
        target = np.array(draft.sample[node.output[0]].shape)
    for axis in [*np.flatnonzero(target == size), *np.flatnonzero(target % size == 0)][:1]:
        node.input[1] = draft.constant(np.where(np.arange(len(target)) == axis, -1, target))


def _spread_constants(draft: Draft, node: NodeProto, batch: str, size: int) -> bool:
    """A constant that repeats for each image is stored once. Returns whether one is spread again."""
    has_spread = False
    for place, name in enumerate(node.input):
        stored = draft.constants.get(name)
        if stored is None or stored.ndim < 3 or len(stored) != size or (stored != stored[0]).any():
            continue
        node.input[place] = draft.constant(stored[:1])
        if (stored == stored.flat[0]).all():  # routing's first logits; weights broadcast
            shape = draft.add(node, "Concat", batch, draft.constant(stored.shape[1:]), axis=0)
            node.input[place] = draft.add(node, "Expand", node.input[place], shape)
            has_spread = True
    return has_spread
