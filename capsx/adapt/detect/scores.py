"""Which of a module's outputs gives the class scores."""

from typing import Any

from torch import Tensor

from capsx.adapt.detect.outputs import Reading, place_of, read_output
from capsx.adapt.detect.recording import Hints
from capsx.adapt.detect.squashes import Squash
from capsx.adapt.record.graph import Graph, moved_from, tensors_in
from capsx.adapt.record.taps import Tap
from capsx.adapt.run.scores import KINDS
from capsx.core import CapsxError
from capsx.core.errors import unknown_name

DESCRIPTIONS = {
    "capsules": "the lengths of the class capsules",
    "lengths": "the output, which is the lengths of the class capsules",
    "activations": "activations from 0 to 1, taken as they are (if they are logits, say scores='logits')",
    "probabilities": "the output, which is probabilities",
    "log-probabilities": "the exponential of the output, which is log-probabilities",
    "logits": "a softmax of the output, taken to be logits (if not, say scores='activations')",
}

#: Each tensor that a module returned, with the keys that lead to it.
Outputs = list[tuple[tuple[Any, ...], Tensor]]
#: How likely a reading is to be the prediction, from least to most.
_OTHER_CAPSULES, _LOGITS, _LAST_SQUASH, _CLEARLY_SCORES = range(4)


def find_scores(graph: Graph, squashes: list[Squash], hints: Hints, image_size: int) -> Reading:
    """The one reading of the outputs that is the prediction. It refuses to guess between two."""
    outputs = list(tensors_in(graph.output))
    listed = ", ".join(f"{keys[0] if keys else 'one'} of {tuple(t.shape)}" for keys, t in outputs)
    if hints.scores is not None and hints.scores not in KINDS:
        outputs = _chosen(outputs, hints.scores)
    readings = []
    for keys, tensor in outputs:
        place = place_of(keys, tensor, graph.batch)
        is_image = tensor.numel() == graph.batch * image_size and len(outputs) > 1
        if place and tensor.requires_grad and not is_image:
            readings.append(read_output(graph, place, tensor, squashes))
    fitting = [reading for reading in readings if hints.classes in (None, reading.num_classes)]
    if readings and not fitting:
        raise CapsxError(
            f"classes= has {hints.classes} names, but the model's outputs are: {listed}."
        )
    likeliest = _most_likely(fitting, squashes)
    if len(likeliest) != 1:
        raise CapsxError(
            f"Cannot tell which output holds the class scores (for {graph.batch} images: "
            f"{listed or 'no tensor'}). Name it with scores=: an index, a key, or a function from "
            "the output to a differentiable (B, classes)."
        )
    (best,) = likeliest
    if hints.scores in KINDS:
        return _as_told(best, str(hints.scores), outputs, graph.batch)
    beside = [r for r in readings if r.capsules and r.capsules.sizes[0] == best.num_classes]
    if best.capsules is None and len(beside) == 1:  # another output holds the class capsules
        best.capsules, best.capsules_node = beside[0].capsules, beside[0].capsules_node
    return best


def _chosen(outputs: Outputs, choice: int | str) -> Outputs:
    """The outputs under the index or key that the user gave."""
    names = list(dict.fromkeys(keys[0] for keys, _ in outputs if keys))
    name = choice
    if isinstance(choice, int) and -len(names) <= choice < len(names):
        name = names[choice]
    if name not in names:
        raise unknown_name("output for scores=", choice, [*map(str, names), *KINDS])
    return [(keys, tensor) for keys, tensor in outputs if keys[0] == name]


def _as_told(best: Reading, kind: str, outputs: Outputs, batch: int) -> Reading:
    """The output itself, read as the user says."""
    axes = 2 if kind == "capsules" else 1
    for keys, tensor in outputs:
        place = place_of(keys, tensor, batch)
        if place and len(place.sizes) == axes and place.sizes[0] == best.num_classes:
            return Reading(place, kind, best.source, best.capsules, best.capsules_node)
    raise CapsxError(f"scores={kind!r} does not fit any output of the model.")


def _likelihood(reading: Reading, squashes: list[Squash]) -> int:
    if isinstance(reading.place.where, Tap) or reading.kind not in ("capsules", "logits"):
        return _CLEARLY_SCORES
    if reading.kind == "logits":
        return _LOGITS
    if squashes and reading.source and squashes[-1].after in moved_from(reading.source):
        return _LAST_SQUASH
    return _OTHER_CAPSULES


def _most_likely(readings: list[Reading], squashes: list[Squash]) -> list[Reading]:
    """Outputs that are the same scores in another form count once, in the form without a softmax."""
    top = max((_likelihood(reading, squashes) for reading in readings), default=0)
    best = [reading for reading in readings if _likelihood(reading, squashes) == top]
    best.sort(key=lambda reading: reading.softmaxed)
    if top == _LAST_SQUASH:
        heads = [reading for reading in readings if reading.kind == "logits"]
        if any(head.num_classes == best[0].num_classes for head in heads):
            return readings  # capsules, and a head on them: either could be the prediction
    by_origin: dict[int, Reading] = {}
    for reading in best:
        by_origin.setdefault(id(reading.capsules_node or reading.source or reading), reading)
    return list(by_origin.values())
