"""The rule that says what a model's routing does. Every threshold here is ours."""

from collections.abc import Sequence
from dataclasses import dataclass

from capsx.plugins.analyses.routing.ablation import Ablation
from capsx.plugins.analyses.routing.layers import FEW_UNITS, HIGH, LOW, LayerFigures
from capsx.toolkit import in_points

#: Routing does little if the whole interval of the share of changed predictions is under this.
FEW_CHANGES = 0.02
#: But not if that of some class, which may be a rare one, is wholly above this.
MANY_CHANGES_IN_A_CLASS = 0.1


@dataclass(frozen=True)
class RoutingConclusion:
    verdict: str  #: the name of the rule's step that decided
    headline: str
    text: str  #: the headline, and the evidence for it


def conclude(
    layers: Sequence[LayerFigures],
    ablation: Ablation | None,
    doubt: str | None,
    reason: str,
    has_unread: bool = False,
) -> RoutingConclusion:
    """`doubt` says why the model may have learnt nothing, and `reason` why there is no ablation."""
    if not layers:
        return RoutingConclusion("no-routing", reason, reason)
    verdict, headline = _verdict(layers, ablation, doubt, has_unread)
    sentences = [headline, _ablation_sentence(ablation) if ablation else reason]
    if verdict not in ("uniform", "too-few-images"):
        sentences += _tree_sentences(layers, has_unread)
    if verdict == "relied-on":
        sentences.append("A network that is trained without routing may still do as well.")
    return RoutingConclusion(verdict, headline, " ".join(sentences))


def _verdict(
    layers: Sequence[LayerFigures], ablation: Ablation | None, doubt: str | None, has_unread: bool
) -> tuple[str, str]:
    """The first step that applies decides."""
    is_uniform = all(layer.is_uniform for layer in layers) and not has_unread
    if is_uniform and not (ablation and ablation.changed_images):
        return (
            "uniform",
            "The model does not route these images: its couplings are uniform, to 0.1%.",
        )
    if layers[0].units < FEW_UNITS:
        return (
            "too-few-images",
            f"It takes at least {FEW_UNITS} {layers[0].unit_noun} to judge routing.",
        )
    if doubt:
        return "not-learnt", f"Whether routing helps cannot be judged: {doubt}."
    if ablation is None:
        return "not-tested", "Whether the model relies on its routing could not be tested."
    if _changes_little(ablation):
        return "little", "Routing does little for this model's predictions."
    if ablation.gain.low is not None and ablation.gain.low > 0:
        return "relied-on", "The model is more accurate with its routing than with it switched off."
    if ablation.gain.high is not None and ablation.gain.high < 0:
        return "harmful", "The model is more accurate with its routing switched off."
    return "not-shown", "These images do not show that routing makes the model more accurate."


def _changes_little(ablation: Ablation) -> bool:
    in_class = ablation.changed_in_that_class
    if in_class and in_class.low is not None and in_class.low > MANY_CHANGES_IN_A_CLASS:
        return False
    return ablation.changed.high is not None and ablation.changed.high < FEW_CHANGES


def _ablation_sentence(ablation: Ablation) -> str:
    return (
        f"Switching routing off changes {ablation.changed_images:,} of {ablation.images:,} "
        f"predictions, and routing's effect on accuracy is {in_points(ablation.gain)}."
    )


def _tree_sentences(layers: Sequence[LayerFigures], has_unread: bool) -> list[str]:
    """On the layer with the highest tree score."""
    scored = [layer for layer in layers if layer.tree_score is not None]
    if not scored or layers[0].units_per_model < FEW_UNITS:
        return []
    best = max(scored, key=lambda layer: layer.tree_score or 0)
    tree_score, dynamics = best.tree_score or 0, best.dynamics or 0
    if tree_score < LOW:
        shape = "are on average close to uniform, and far from a parse tree"
    elif tree_score < HIGH:
        shape = "favour some parents, but fall short of a parse tree"
    elif dynamics < LOW:
        shape = "are close to a tree, but to nearly the same one for every image"
    else:
        shape = "are close to a parse tree, which changes with the image"
    whose = "The couplings"
    if len(layers) > 1 or has_unread:
        whose = f"In the layer with the highest tree score, {best.name}, the couplings"
    return [f"{whose} {shape} (tree score {tree_score:.3f}, dynamics {dynamics:.3f})."]
