"""The routing section, and the lines that are printed of it."""

from pathlib import Path

from capsx.core import ANY_AXES, Analysis, AnalysisRun, Section
from capsx.plugins.analyses.routing.ablation import ablation_figures
from capsx.plugins.analyses.routing.conclusion import FEW_CHANGES, MANY_CHANGES_IN_A_CLASS
from capsx.plugins.analyses.routing.layers import HIGH, LOW, layer_line, layer_rows
from capsx.plugins.analyses.routing.measuring import MeasuredRouting, measure_routing
from capsx.plugins.analyses.routing.parse_trees import tree_image_place
from capsx.plugins.analyses.routing.reconstructions import reconstructions_conclusion
from capsx.plugins.analyses.routing.tree_figures import MOST_CHAINS, STRONG, tree_panels
from capsx.toolkit import counted, drawn_names, render_section, thumbnail


class RoutingAnalysis(Analysis):
    """What routing does: each layer's figures, an ablation, parse trees and reconstructions.

    Args:
        tree_image: the image whose parse tree is drawn, with its class's, by its index in the whole
            split. By default it is the first of the largest class.
    """

    spatial_axes = ANY_AXES
    takes_several_labels = True

    def __init__(self, tree_image: int | None = None) -> None:
        self.tree_image = tree_image

    def check(self, run: AnalysisRun) -> None:
        tree_image_place(run.data, self.tree_image)

    def measure(self, run: AnalysisRun) -> MeasuredRouting:
        return measure_routing(run, tree_image_place(run.data, self.tree_image))

    def section(self, result: MeasuredRouting) -> Section:
        trees, decoded = result.parse_trees, result.reconstructions
        return render_section(
            "Routing",
            [result.routing_conclusion.text],
            Path(__file__).with_name("routing.html"),
            found=result,
            layers=[(layer, layer_rows(layer)) for layer in result.routing],
            ablation=result.ablation and ablation_figures(result.ablation, result.top_k),
            trees=tree_panels(trees, drawn_names(result.classes)) if trees else [],
            undrawn_chains=len(trees.chains[:-MOST_CHAINS]) if trees else 0,
            decoder_conclusion=decoded and reconstructions_conclusion(decoded),
            few_changes=FEW_CHANGES,
            many_changes=MANY_CHANGES_IN_A_CLASS,
            low=LOW,
            high=HIGH,
            strong=STRONG,
            counted=counted,
            thumbnail=thumbnail,
        )

    def printed_lines(self, result: MeasuredRouting) -> list[str]:
        lines = [result.routing_conclusion.headline, *map(layer_line, result.routing)]
        if "layers" in result.not_measured:
            lines.append(result.not_measured["layers"])
        if result.ablation:
            figures = ablation_figures(result.ablation, result.top_k)
            # The accuracy with routing is the classification's.
            lines += [f"{name}: {value}" for name, value in figures.items()][1:]
        elif result.routing:
            lines.append(result.not_measured["ablation"])
        if result.reconstructions:
            worst = result.reconstructions.worst[0]
            lines.append(f"Worst reconstruction: {worst.image}, error {worst.error:.4f}")
        return lines
