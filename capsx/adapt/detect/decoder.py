"""Finding someone else's decoder, and the way to call it."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from capsx.adapt.detect.recording import Hints
from capsx.adapt.record.graph import Graph, Node, ancestors, tensors_in
from capsx.adapt.record.taps import ARGUMENT, Tap
from capsx.adapt.run.caller import Caller
from capsx.adapt.run.decoding import FORMS, Decoding, WrappedDecoder, resolve
from capsx.adapt.run.labels import label_forms
from capsx.adapt.run.wrapped import Wrapped
from capsx.core import CapsxError

_METHODS = ("decode", "reconstruct", "reconstruction")


def settle_decoder(model: Wrapped, graph: Graph, capsules_node: Node | None, hints: Hints) -> None:
    """Give the model its decoder, if it has one. `capsules_node` holds the class capsules."""
    decoding = None
    if hints.decoder is not False and model.scores.capsules and capsules_node:
        capsules = model.scores.capsules.read(capsules_node.value.detach(), graph.batch)
        candidates = _candidates(model.caller, graph, capsules.shape[1], hints.decoder)
        for candidate in candidates:
            if _decodes(candidate, model.caller, graph, capsules, capsules_node.tap):
                decoding = candidate
                break
    if decoding:
        model.decoder = WrappedDecoder(model.caller, decoding)
    elif hints.decoder:
        raise CapsxError(
            "decoder= must take the class capsules, as (B, J, D) or flat and perhaps with a "
            f"label, and return images of {model.input_shape}. It does not, or no class "
            "capsules were found."
        )
    model.lacks["decoder"] = "none was found; if there is one, give it as decoder="
    model.found["decoder"] = str(decoding or model.lacks["decoder"])


def _candidates(caller: Caller, graph: Graph, classes: int, named: Any) -> Iterator[Decoding]:
    """Every way to call the named decoder; with none named, forward, a method or an idle module."""
    module, targets = caller.module, [named]
    if named is None:
        yield from (Decoding(None, labels) for labels in label_forms(module, [classes]))
        idle = [
            name for name, _ in module.named_modules() if name and name not in graph.module_calls
        ]
        methods = [name for name in _METHODS if callable(getattr(module, name, None))]
        targets = [*methods, *idle]
    for target in targets:
        for labels in label_forms(resolve(module, target), [classes]):
            yield from (Decoding(target, labels, form) for form in FORMS)


def _decodes(
    decoding: Decoding, caller: Caller, graph: Graph, capsules: Tensor, capsules_tap: Tap | None
) -> bool:
    """Whether it makes images of the capsules of `graph`. If so, the rest of it is filled in."""
    if decoding.target:
        given, start_tap = capsules, None  # the input's node has no tap
    else:
        given, start_tap = graph.nodes[0].value, capsules_tap
    given = given.detach().requires_grad_()
    try:
        traced = Graph(partial(decoding.call, caller), given, caller.module)
    except Exception:  # not the way to call it
        return False
    start = next((node for node in traced.nodes if node.tap == start_tap), None)
    if start is None:
        return False
    pixels = len(capsules) * math.prod(caller.input_shape)
    after_start = set(traced.descendants(start)[1:])
    for keys, tensor in tensors_in(traced.output):
        end = traced.node_of(tensor)
        if end is None or tensor.numel() != pixels:
            continue
        steps = [node for node in ancestors(end) if node in after_start]
        entry = _find_entry(steps, capsules)
        if entry:
            computing = [node for node in steps if not node.moves]
            decoding.output = keys
            decoding.entry, decoding.entry_form = entry
            decoding.ends_in_sigmoid = computing[-1].name == "sigmoid"
            return True
    return False


def _find_entry(steps: list[Node], capsules: Tensor) -> tuple[Tap, str] | None:
    """The input of the decoder's first weights, and the form in which masked capsules reach it."""
    first = next((node for node in steps if node.parameters and node.tap), None)
    if first is None or first.tap is None or not isinstance(first.first_argument, Node):
        return None
    arrived = first.first_argument.value.detach().reshape(len(capsules), 1, -1)
    for form in ("flat", "transposed", "one capsule"):
        options = capsules if form == "one capsule" else FORMS[form](capsules)[:, None]
        options = torch.cat([options, options.sum(dim=1, keepdim=True)], dim=1)
        if options.shape[2] != arrived.shape[2] or not arrived.any():
            continue
        equal_or_masked = torch.isclose(options, arrived, rtol=1e-3, atol=0) | (arrived == 0)
        if equal_or_masked.all(dim=2).any(dim=1).all():
            return Tap(first.tap.function, first.tap.call, ARGUMENT), form
    return None
