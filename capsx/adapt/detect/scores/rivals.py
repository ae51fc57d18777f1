"""Which readings of a module's outputs could each be its prediction."""

import math

import torch
from torch import nn

from capsx.adapt.detect.scores.class_capsules import is_last_layer, place_of, squash_of
from capsx.adapt.detect.scores.experiments import Recorded, follows, is_layer
from capsx.adapt.detect.scores.outputs import Reading
from capsx.adapt.detect.squashes import Squash
from capsx.adapt.record.graph import Graph, Node, ancestors, moved_from

_SMALLEST_PICTURE = 7 * 7


def contenders(readings: list[Reading], graph: Graph, squashes: list[Squash]) -> list[Reading]:
    """The readings that nothing rules out. Those that are the same scores count once."""
    distinct: list[Reading] = []
    for reading in sorted(readings, key=_indirectness):
        if not any(_are_same(reading, other, graph) for other in distinct):
            distinct.append(reading)
    left = [r for r in distinct if not any(_is_decoded(r, other, graph) for other in distinct)]
    left = [r for r in left if not any(_is_cut_down(r, other) for other in left)]

    def are_class_capsules(reading: Reading) -> bool:
        is_measured = any(
            not _is_bare_capsules(other) and _are_same(reading, other, graph) for other in readings
        )
        is_last = is_last_layer(reading.origin, squashes, graph)
        return reading.is_lengths and (is_measured or is_last)

    capsules = [reading for reading in left if are_class_capsules(reading)]
    vectors = [reading for reading in left if not reading.is_lengths]
    vectors = [v for v in vectors if not _is_flattened(v, squashes)] or vectors
    if capsules:
        capsules = _without_features(capsules, graph)
        return capsules + [v for v in vectors if any(_rivals(v, c, graph) for c in capsules)]
    if not vectors:
        return left
    if all(v.kind == "activations" for v in vectors):
        # Short vectors may be class capsules whose squash was not seen, unless they are poses.
        short = [r for r in left if r.is_lengths and r.values(graph.batch).max() <= 1]
        if not any(r.num_classes == v.num_classes for r in left if r.is_lengths for v in vectors):
            vectors += short
    vectors = _without_features(vectors, graph)
    if any(v.kind.endswith("probabilities") for v in vectors):
        vectors = [v for v in vectors if v.place.sizes != (1,)] or vectors
    counts = {v.num_classes for v in vectors if v.is_head or v.kind != "logits"}
    return [v for v in vectors if v.num_classes in counts] or vectors


def _is_cut_down(capsules: Reading, other: Reading) -> bool:
    """Whether `other` is the lengths of these capsules, without those that are no class's."""
    if not (_is_bare_capsules(capsules) and other.capsules and other.capsules.rows):
        return False
    return bool(set(moved_from(capsules.origin)) & set(moved_from(other.origin)))


def _is_flattened(vector: Reading, squashes: list[Squash]) -> bool:
    """Whether it is squashed capsules, laid out in one row."""
    squash = squash_of(vector.source, squashes)
    return squash is not None and 1 < squash.dimensions < vector.place.sizes[0]


def _is_bare_capsules(reading: Reading) -> bool:
    """Whether the module returns the capsules themselves, and not their lengths."""
    return reading.kind == "capsules" and isinstance(reading.place.where, tuple)


def _indirectness(reading: Reading) -> tuple[bool, ...]:
    """Of several forms of the same scores, the one that says most about them comes first."""
    return (
        not reading.source.value.requires_grad,
        reading.from_choice,
        not reading.is_lengths,
        _is_bare_capsules(reading),
        reading.softmaxed,
        reading.kind == "logits",
    )


def _weights_of(node: Node) -> set[nn.Parameter]:
    return {parameter for each in ancestors(node) for parameter in each.parameters}


def _are_same(one: Reading, other: Reading, graph: Graph) -> bool:
    if one.num_classes != other.num_classes or _weights_of(one.origin) != _weights_of(other.origin):
        return False
    first, second = one.values(graph.batch), other.values(graph.batch)
    same_origin = set(moved_from(one.origin)) & set(moved_from(other.origin))
    same_order = torch.equal(first.argsort(stable=True), second.argsort(stable=True))
    is_alike = same_origin and same_order and one.is_lengths == other.is_lengths
    if is_alike and (one.is_lengths or (_keeps_order(one, graph) and _keeps_order(other, graph))):
        return True
    return any(
        torch.allclose(form, b, rtol=1e-4, atol=0, equal_nan=True)
        for a, b in ((first, second), (second, first))
        for form in (a, a.square(), a / a.sum(dim=1, keepdim=True))
    )


def _keeps_order(reading: Reading, graph: Graph) -> bool:
    """Whether what follows its last layer treats all classes alike."""
    origin = reading.origin
    place = place_of(origin.tap, origin.value, graph.batch)
    if place is None or place.sizes != reading.place.sizes:
        return False
    return follows(Recorded(reading.source, reading.place), Recorded(origin, place), graph)


def _steps_from(earlier: Reading, later: Reading, graph: Graph) -> list[Node]:
    """The calls that make `later` of what `earlier` holds. There are none if it is not made so."""
    size = earlier.origin.value.numel()
    forms = [node for node in moved_from(earlier.origin) if node.value.numel() == size]
    after = set(graph.descendants(*forms)) - set(forms)
    return [node for node in ancestors(later.source) if node in after]


def _is_decoded(reading: Reading, capsules: Reading, graph: Graph) -> bool:
    """Whether it is made of masked capsules, or is a picture drawn from them."""
    if reading is capsules or not capsules.is_lengths or reading.from_choice:
        return False
    steps = _steps_from(capsules, reading, graph)
    size = capsules.origin.value.numel()
    for node in steps:
        if node.name in ("mul", "rmul") and node.value.numel() == size and capsules.capsules:
            kept = capsules.capsules.sizes[1] * graph.batch
            if node.value.count_nonzero() <= kept < capsules.origin.value.count_nonzero():
                return True
    pixels = math.prod(reading.place.sizes)
    is_square = any(math.sqrt(pixels / channels).is_integer() for channels in (1, 3))
    is_picture = is_square and pixels >= _SMALLEST_PICTURE and reading.kind == "activations"
    return is_picture and any(node.parameters for node in steps)


def _without_features(readings: list[Reading], graph: Graph) -> list[Reading]:
    """All but those that further weights turn into fewer values."""

    def feeds(earlier: Reading, later: Reading) -> bool:
        is_wider = earlier.place.sizes[0] > later.place.sizes[0]
        if not is_wider or earlier.kind.endswith("probabilities"):
            return False
        # One value that is read off a few may as well be a confidence in those few scores.
        if later.place.sizes == (1,) and earlier.is_head and earlier.source.name == "linear":
            return False
        return any(node.parameters for node in _steps_from(earlier, later, graph))

    return [r for r in readings if not any(feeds(r, other) for other in readings)]


def _rivals(vector: Reading, capsules: Reading, graph: Graph) -> bool:
    """Whether a row of values looks as much like the prediction as the class capsules do."""
    if vector.from_choice or vector.place.sizes[0] == capsules.place.sizes[0]:
        return True
    steps = _steps_from(capsules, vector, graph)
    is_fewer = 1 < vector.place.sizes[0] < capsules.place.sizes[0]
    if steps and is_fewer and not any(map(is_layer, steps)):
        return True  # all but the background, perhaps
    if vector.kind == "activations":
        return False
    if vector.kind == "logits":
        return any(node.parameters for node in steps)
    return vector.is_head or bool(steps)
