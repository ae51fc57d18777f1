"""From one recorded pass of a module to a Wrapped model."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from capsx.adapt.detect import experiments
from capsx.adapt.detect.outputs import Scores, find_scores
from capsx.adapt.detect.primary import PrimarySearch, first_squashes
from capsx.adapt.detect.squashes import Squash, find_squashes
from capsx.adapt.findings import Finding, Findings
from capsx.adapt.record.graph import Graph, Node, ancestors
from capsx.adapt.run.decoding import find_decoder
from capsx.adapt.run.holding import find_couplings, is_over_children, make_holding
from capsx.adapt.run.runner import Runner
from capsx.adapt.run.wrapped import Wrapped, WrappedDecoder
from capsx.core import CapsxError

_SCORES = {
    "capsules": "the lengths of the class capsules",
    "lengths": "the output, which is the lengths of the class capsules",
    "activations": "activations from 0 to 1, taken as they are (if they are logits, say scores='logits')",
    "probabilities": "the output, which is probabilities",
    "log-probabilities": "the exponential of the output, which is log-probabilities",
    "logits": "a softmax of the output, taken to be logits (if not, say scores='activations')",
}


@dataclass
class Hints:
    """What the user said. Modules are given by name."""

    scores: Any = None
    classes: int | None = None
    layer: str | None = None
    layout: str | None = None
    decoder: Any = None
    squash: list[str] | None = None
    couplings: list[str] | None = None


class Analysis:
    def __init__(self, runner: Runner, images: Tensor, hints: Hints) -> None:
        self.images, self.hints = images, hints
        self.graph = Graph(runner.call, images.clone().requires_grad_(), runner.module)
        findings: Findings = set()
        squashes = find_squashes(self.graph.nodes) + self._named_squashes()
        self.scores: Scores = find_scores(
            self.graph, squashes, hints.scores, math.prod(images.shape[1:]), hints.classes
        )
        if self.scores.softmaxed:
            findings.add(Finding.SOFTMAXED)
        self.nodes = ancestors(self.scores.source) if self.scores.source else []
        by_input = {squash.before: squash for squash in squashes if squash.after in self.nodes}
        self.squashes = sorted(by_input.values(), key=lambda squash: squash.after.order)
        self.model = Wrapped(runner, self.scores, findings)

    def run(self) -> Wrapped:
        model, capsules = self.model, self.scores.capsules
        model.found["scores"] = f"{model.num_classes} classes; {_SCORES[self.scores.kind]}"
        model.found["class capsules"] = (
            "{} of {} dimensions".format(*capsules.sizes) if capsules else "none found"
        )
        model.lacks["class-capsules"] = "none were found; have forward return them"
        self._find_primary()
        routing = self._find_routing()
        experiments.settle_batching(model, self.images)
        if experiments.is_nan_on_black(model):
            model.findings.add(Finding.NAN_ON_BLACK)
        self._check_freezing(routing)
        if model.layout and (centres := experiments.measure_centres(model)):
            model.centres["primary"] = centres
        model.lacks["receptive-fields"] = "each of its capsules seems to see the whole image"
        self._find_decoder()
        return model

    def _calls(self, argument: str, name: str) -> list[tuple[Node, Node]]:
        calls = [(a, b) for a, b in self.graph.module_calls.get(name, []) if a and b]
        if not calls:
            raise CapsxError(f"{argument}={name!r} is not run on the image by forward.")
        return calls

    def _named_squashes(self) -> list[Squash]:
        calls = (call for name in self.hints.squash or [] for call in self._calls("squash", name))
        return [Squash(before, after, -1) for before, after in calls]

    def _find_primary(self) -> None:
        model, hints = self.model, self.hints
        named = self._calls("layer", hints.layer)[0][1] if hints.layer else None
        if named and named not in self.nodes:
            raise CapsxError(f"The scores do not depend on layer={hints.layer!r}.")
        search = PrimarySearch(self.graph, self.nodes, self.squashes, model.findings)
        model.layout = layout = search.find(named, hints.layout, self.scores.capsules is not None)
        if layout is None:
            lack = "they were not found; name their module with layer=, and its axes with layout="
        elif layout.places.shape[2:] == (1, 1):
            lack = "the primary capsules' grid is 1 x 1, so no class activation map exists"
        else:
            model.provides.add("capsule-layers")
            plain = Finding.PLAIN_CNN in model.findings
            lead = "none, so a plain CNN (if not, give layer=); its last convolution is " * plain
            model.found["primary capsules"] = lead + layout.description
            return
        model.found["primary capsules"] = model.lacks["capsule-layers"] = lack

    def _find_routing(self) -> list[Node]:
        """Fills in what a frozen trace holds, and returns the nodes after the primary squash."""
        model, firsts = self.model, first_squashes(self.squashes)
        couplings = [
            out for name in self.hints.couplings or [] for _, out in self._calls("couplings", name)
        ]
        if self.squashes:
            couplings += find_couplings(self.graph, self.nodes, firsts, self.squashes[-1])
        if couplings and is_over_children(couplings[-1], model.num_classes):
            model.findings.add(Finding.SOFTMAX_AXIS)
        model.holding = make_holding(self.squashes, couplings)
        if self.squashes or self.hints.couplings:
            model.provides.add("frozen")
            if not experiments.holds_without_change(model, self.images):
                model.provides.remove("frozen")
                model.holding = make_holding([], [])
        model.lacks["frozen"] = (
            "its squash and couplings were not found; name their modules with squash= and couplings="
        )
        return self.graph.descendants(*(squash.after for squash in firsts))

    def _check_freezing(self, routing: list[Node]) -> None:
        model = self.model
        if "frozen" in model.provides and not self.hints.couplings:
            checkable = model.layout and self.scores.kind in ("lengths", "capsules")
            if not (checkable and experiments.freezes_exactly(model, self.images[:1], routing)):
                model.provides.remove("frozen")
                model.lacks["frozen"] = (
                    "with the squashes and couplings that were found held, the score is not a sum "
                    "of votes; name their modules with squash= and couplings="
                )
        held = f"holds {len(model.holding.squashes)} squashes and {len(model.holding.couplings)} couplings"
        model.found["vote-map"] = (
            held if "frozen" in model.provides else f"not applicable: {model.lacks['frozen']}"
        )

    def _find_decoder(self) -> None:
        model, named, node = self.model, self.hints.decoder, self.scores.capsules_node
        decoding = None
        if named is not False and self.scores.capsules and node:
            with torch.no_grad():
                whole = self.scores.capsules
                value = node.value.detach()
                capsules = whole.read(value, self.graph.batch)
            decoding = find_decoder(model.runner, self.graph, capsules, node.tap, named)
        if decoding:
            model.decoder = WrappedDecoder(model.runner, decoding)
        elif named:
            raise CapsxError(
                "decoder= must take the class capsules, as (B, J, D) or flat and perhaps with a "
                f"label, and return images of {model.input_shape}. It does not, or no class "
                "capsules were found."
            )
        model.lacks["decoder"] = "none was found; if there is one, give it as decoder="
        model.found["decoder"] = str(decoding or model.lacks["decoder"])
