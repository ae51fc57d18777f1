"""Finding someone else's decoder, and the way to call it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from capsx.adapt.detect.habits.devices import refuse_if_it_needs_cuda
from capsx.adapt.detect.recording import Hints
from capsx.adapt.record.graph import Graph, Node, ancestors
from capsx.adapt.record.taps import ARGUMENT, Tap
from capsx.adapt.run.caller import label_forms
from capsx.adapt.run.decoding import FORMS, Decoding, WrappedDecoder, resolve
from capsx.adapt.run.wrapped import Wrapped
from capsx.core import CapsxError
from capsx.runtime.watching import tensors_in

_METHODS = ("decode", "reconstruct", "reconstruction")
#: An output of another size than the input's is no image if it has a shorter side.
_SMALLEST_SIDE = 4


@dataclass
class _Search:
    """The recorded pass in which a decoder is looked for."""

    model: Wrapped
    graph: Graph
    capsules_node: Node
    named: Any  #: the user's decoder=

    def capsules_in(self, node: Node) -> Tensor:
        """(B, J, D) from a tensor that is laid out as the last capsules are."""
        assert self.model.scores.capsules
        return self.model.scores.capsules.whole().read(node.value.detach(), self.graph.batch)


def detect_decoder(model: Wrapped, graph: Graph, capsules_node: Node | None, hints: Hints) -> None:
    """Give the model its decoder, if it has one. `capsules_node` holds its last capsules."""
    decoding = None
    if hints.decoder is False:
        reason = "it was left out with decoder=False"
    elif model.scores.capsules and capsules_node:
        decoding = _best_decoding(_Search(model, graph, capsules_node, hints.decoder))
        reason = "none was found; if there is one, give it as decoder="
        if hints.decoder and decoding is None:
            count, dimensions = model.scores.capsules.whole().sizes
            raise CapsxError(
                f"decoder= must take the capsules, as (B, {count}, {dimensions}) or flat and "
                f"perhaps with a label, and return images of {model.input_shape}, or those at "
                "another scale. Give a function that calls it in that way, or decoder=False."
            )
    else:
        reason = "no capsules were found for one to decode; name them with capsules="
        if hints.decoder:
            raise CapsxError(
                "decoder= was given, but no capsules were found for it to decode. Name their "
                "module or output with capsules=, or leave decoder= out."
            )
    if decoding and model.scores.capsules:
        model.decoder = WrappedDecoder(model.caller, decoding, model.scores.capsules)
    model.lacks["decoder"] = reason
    model.found["decoder"] = str(decoding or reason)


def _best_decoding(search: _Search) -> Decoding | None:
    """The first that makes images of the input's size, or else the first that makes any."""
    resized = None
    for candidate in _candidates(search):
        for decoding in _completions(search, candidate):
            if decoding.size is None:
                return decoding
            resized = resized or decoding
    return resized


def _candidates(search: _Search) -> Iterator[Decoding]:
    """Every way to call the named decoder; with none named, forward, a method or an idle module."""
    module, targets = search.model.module, [search.named]
    capsule_count = search.capsules_in(search.capsules_node).shape[1]
    counts = list(dict.fromkeys([search.model.num_classes, capsule_count]))
    if search.named is None:
        yield from (Decoding(None, labels) for labels in label_forms(module, counts))
        called = search.graph.module_calls
        idle = [name for name, _ in module.named_modules() if name and name not in called]
        methods = [name for name in _METHODS if callable(getattr(module, name, None))]
        targets = [*methods, *idle]
    for target in targets:
        for labels in label_forms(resolve(module, target), counts):
            yield from (Decoding(target, labels, form) for form in FORMS)


def _completions(search: _Search, candidate: Decoding) -> Iterator[Decoding]:
    """The candidate with the rest filled in, for each output that is an image made of capsules."""
    traced = _record(search, candidate)
    if traced is None:
        return
    for keys, tensor in tensors_in(traced.output):
        end, size = traced.node_of(tensor), _image_size(tensor, search)
        if end is None or size is None:
            continue
        before_end = ancestors(end)
        for start, capsules, is_other in _sources(search, candidate, traced, before_end):
            after_start = set(traced.descendants(start)[1:])
            steps = [node for node in before_end if node in after_start]
            first = next((node for node in steps if node.parameters and node.tap), None)
            if first is None or first.tap is None:
                continue
            form = _entry_form(first, capsules, may_mask=search.model.scores.has_class_capsules)
            # If the image gets past the first weights, the capsules do not decide the output.
            if form is None or (candidate.target is None and traced.is_reached_without(first, end)):
                continue
            computing = [node for node in steps if not node.moves]
            decoding = replace(
                candidate,
                output=keys,
                entry=Tap(first.tap.function, first.tap.call, ARGUMENT),
                entry_form=form,
                ends_in_sigmoid=computing[-1].name == "sigmoid",
                size=None if size == search.model.input_shape[1:] else size,
                fed_by_others=is_other,
            )
            if decoding.size is None or _is_meant_as_an_image(search, decoding, first, tensor):
                yield decoding
                break


def _record(search: _Search, candidate: Decoding) -> Graph | None:
    caller, graph = search.model.caller, search.graph
    if candidate.target is None and candidate.labels == caller.labels and caller.select is None:
        return graph
    given = search.capsules_in(search.capsules_node) if candidate.target else graph.nodes[0].value
    try:
        call = partial(candidate.call, caller)
        return Graph(call, given.detach().requires_grad_(), caller.module, caller.device_notes)
    except Exception as error:  # not the way to call it
        refuse_if_it_needs_cuda(error)
        return None


def _sources(
    search: _Search, candidate: Decoding, traced: Graph, before_end: list[Node]
) -> Iterator[tuple[Node, Tensor, bool]]:
    """Each node that may feed the decoder, its capsules, and whether they are not the last ones."""
    if candidate.target:
        yield traced.nodes[0], search.capsules_in(search.capsules_node), False
        return
    last = next((node for node in traced.nodes if node.tap == search.capsules_node.tap), None)
    if last is None or last.value.shape != search.capsules_node.value.shape:
        return
    yield last, search.capsules_in(last), False
    # Such as an earlier round of routing. A layer that votes for the last capsules is not one.
    weighted = [node for node in ancestors(last) if node.parameters]
    earlier_layers = set(ancestors(*weighted))
    for node in reversed(before_end):
        if node.value.shape == last.value.shape and node is not last and node not in earlier_layers:
            yield node, search.capsules_in(node), True


def _image_size(tensor: Tensor, search: _Search) -> tuple[int, ...] | None:
    """The size of the images that it could hold: the input's, at some scale."""
    channels, *size = search.model.input_shape
    pixels, rest = divmod(tensor.numel(), search.graph.batch * channels)
    if rest or not tensor.is_floating_point():
        return None
    if pixels == math.prod(size):
        return tuple(size)
    scale = (pixels / math.prod(size)) ** (1 / len(size))
    sides = tuple(round(side * scale) for side in size)
    keeps_proportions = math.prod(sides) == pixels and all(
        side * size[0] == own * sides[0] for side, own in zip(sides, size, strict=True)
    )
    is_laid_out_so = tensor.ndim == 2 or tensor.shape[-len(sides) :] == sides
    if keeps_proportions and is_laid_out_so and min(sides) >= _SMALLEST_SIDE:
        return sides
    return None


def _is_meant_as_an_image(search: _Search, decoding: Decoding, first: Node, output: Tensor) -> bool:
    """A head of 16 or 100 outputs has the size of a small image too, so more must speak for it."""
    names = f"{decoding.target} {first.module}".lower()
    is_shaped_so = output.ndim == search.model.num_axes + 2
    if search.named or is_shaped_so or "decod" in names or "recon" in names:
        return True
    is_masked = not first.first_argument.value.all()
    has_class_count = output.numel() == search.graph.batch * search.model.num_classes
    return decoding.ends_in_sigmoid and is_masked and not has_class_count


def _entry_form(first: Node, capsules: Tensor, may_mask: bool) -> str | None:
    """The form in which the capsules, perhaps masked, reach the decoder's first weights."""
    if not isinstance(first.first_argument, Node):
        return None
    arrived = first.first_argument.value.detach()
    if arrived.numel() % len(capsules) or not arrived.any():
        return None
    arrived = arrived.reshape(len(capsules), 1, -1)
    for form in ("flat", "transposed", "one capsule"):
        options = capsules if form == "one capsule" else FORMS[form](capsules)[:, None]
        whole = options.sum(dim=1, keepdim=True)
        options = torch.cat([options, whole], dim=1) if may_mask else whole
        if options.shape[2] != arrived.shape[2]:
            continue
        fits = torch.isclose(options, arrived, rtol=1e-3, atol=0) | ((arrived == 0) & may_mask)
        if fits.all(dim=2).any(dim=1).all():
            return form
    return None
