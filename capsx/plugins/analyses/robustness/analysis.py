"""The robustness section: its conclusion, its charts and its table."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from torch import Tensor

from capsx.core import ANY_AXES, Analysis, AnalysisRun, Section, input_noun
from capsx.plugins.analyses.altered_images import describe_sample
from capsx.plugins.analyses.robustness.measuring import (
    CorruptedFigures,
    Robustness,
    measure_robustness,
)
from capsx.toolkit import (
    embedded,
    in_range,
    listed,
    new_figure,
    render_section,
    show_image,
    slice_picture,
    styled,
)

#: For each corruption: how a strength is written, what it measures, and both in a sentence.
_WORDS = {
    "noise": ("{:.0%}", "deviation, of the range from black to white", "noise of {}"),
    "blur": ("{:.1%}", "deviation, of the shorter side", "a blur of {} of the side"),
    "contrast": ("{:.0%}", "contrast that is kept", "contrast cut to {}"),
    "rotation": ("{:.0f}°", "angle, either way", "rotation by {}"),
    "smoothing": ("{:g}", "deviation, in samples", "smoothing with a deviation of {}"),
    "amplitude": ("{:.0%}", "amplitude that is kept", "amplitude cut to {}"),
    "shift": ("{:.0%}", "share of the length, either way", "a shift by {} of the length"),
}
_NOISE_MEASURES = {1: "deviation, of the signal's own", 3: "deviation, of the volume's range"}
#: Their strength is the share that is kept.
_LOWERED = ("contrast", "amplitude")


class RobustnessAnalysis(Analysis):
    """Accuracy under noise, blur, lower contrast and rotation.

    Signals get noise, smoothing, a lower amplitude and a shift in time.

    Args:
        images: the size of the sample; by default 1,000, or 300 above 64 × 64 pixels.
    """

    spatial_axes = ANY_AXES
    takes_several_labels = True

    def __init__(self, images: int | None = None) -> None:
        self.images = None if images is None else in_range("images", images, 1)

    def measure(self, run: AnalysisRun) -> Robustness:
        return measure_robustness(run, self.images)

    def section(self, result: Robustness) -> Section:
        unaltered, *altered = result.pictures
        charts = {}
        for name, series in result.by_corruption().items():
            pictures = [unaltered, *(altered[result.corrupted.index(each)] for each in series)]
            charts[name] = embedded(corruption_figure(result, series, pictures))
        return render_section(
            "Robustness",
            conclusion(result),
            Path(__file__).with_name("robustness.html"),
            found=result,
            sample=describe_sample(
                result.images, result.of_images, result.units, input_noun(result.num_axes)
            ),
            charts=charts,
            rows=[(each, _strength(each), is_loss(each)) for each in result.corrupted],
        )

    def printed_lines(self, result: Robustness) -> list[str]:
        return conclusion(result)


def conclusion(found: Robustness) -> list[str]:
    """Where the model first loses accuracy beyond doubt, and where it loses most."""
    noun, tried = input_noun(found.num_axes), _named(found.by_corruption())
    if found.chance == 1:
        opening = [
            f"These {noun}s have too few classes to show whether the model tells them apart."
        ]
    elif found.near_chance:
        opening = [
            f"Even unaltered, these {noun}s do not show that the model beats guessing by much."
        ]
    else:
        opening = []
    losses = [each for each in found.corrupted if is_loss(each)]
    opening += _worse_view(found, losses)
    if not losses:
        most = max(-(each.accuracy_change.low or 0) for each in found.corrupted)
        return [
            *opening,
            f"No loss of accuracy is shown under {listed(tried, last_word='or')}, though "
            f"this sample cannot rule out one of {100 * most:.1f} points.",
        ]
    worst = min(losses, key=lambda each: each.accuracy.value + each.balanced_accuracy.value)
    sentences = [
        *opening,
        f"Among {listed(tried)}, the model suffers most under "
        f"{_condition(worst)}, which takes its accuracy from "
        f"{found.accuracy.value:.1%} to {worst.accuracy.value:.1%}, and its balanced accuracy from "
        f"{found.balanced_accuracy.value:.1%} to {worst.balanced_accuracy.value:.1%}.",
    ]
    mildest: dict[str, CorruptedFigures] = {}
    for each in losses:
        mildest.setdefault(each.corruption, each)
    sentences.append(f"A loss first shows with {listed(map(_condition, mildest.values()))}.")
    if spared := [name for name in found.by_corruption() if name not in mildest]:
        sentences.append(f"None is shown under {listed(_named(spared), last_word='or')}.")
    return sentences


def _named(corruptions: Iterable[str]) -> list[str]:
    return [f"lower {name}" if name in _LOWERED else name for name in corruptions]


def _worse_view(found: Robustness, losses: list[CorruptedFigures]) -> list[str]:
    """A sentence on the viewpoint test's greatest loss, if that exceeds every corruption's."""
    if found.viewpoint is None:
        return []
    # The two samples may differ, so each loss is taken from its own unaltered accuracy.
    greatest = min((each.accuracy_change.value for each in losses), default=0)
    shown = [view for view in found.viewpoint.views if (view.change.high or 0) < 0]
    worst = min(shown, key=lambda view: view.change.value, default=None)
    if worst is None or worst.change.value >= greatest:
        return []
    return [
        f"The greatest loss is in the viewpoint test: with images {worst.name}, accuracy falls "
        f"from {found.viewpoint.accuracy.value:.1%} to {worst.accuracy.value:.1%}."
    ]


def is_loss(figures: CorruptedFigures) -> bool:
    """Balanced accuracy counts too, since losing a small class hardly moves the accuracy."""
    return any((each.high or 0) < 0 for each in (figures.accuracy_change, figures.balanced_change))


@styled
def corruption_figure(
    found: Robustness, series: list[CorruptedFigures], pictures: list[Tensor]
) -> Figure:
    """Both accuracies against one corruption's strength, under an image at each strength."""
    name = series[0].corruption
    figure = new_figure(3.1, 3.3)
    figure.suptitle(name.capitalize(), size=10)
    cells = figure.add_gridspec(2, len(pictures), height_ratios=(1, 3))
    for column, picture in enumerate(_on_one_scale(pictures)):
        first = figure.axes[0] if figure.axes and picture.ndim == 2 else None
        axes = figure.add_subplot(cells[0, column], sharey=first)
        axes.set_axis_off()
        show_image(axes, picture)

    axes = figure.add_subplot(cells[1, :])
    steps = np.arange(len(pictures))
    lines = {
        "accuracy": [found.accuracy, *(each.accuracy for each in series)],
        "balanced": [found.balanced_accuracy, *(each.balanced_accuracy for each in series)],
    }
    for (label, estimates), shift, marker in zip(lines.items(), (-0.05, 0.05), "os", strict=True):
        values, lows, highs = np.array([(each.value, each.low, each.high) for each in estimates]).T
        [line] = axes.plot(steps + shift, values, marker=marker, ms=3.5, lw=1.2, label=label)
        axes.vlines(steps + shift, lows, highs, lw=1, color=line.get_color())
    axes.axhline(found.chance, ls=":", color="0.3", lw=1)
    axes.set_xticks(steps, ["100%" if name in _LOWERED else "0", *map(_strength, series)])
    measure = _WORDS[name][1]
    if name == "noise":
        measure = _NOISE_MEASURES.get(found.num_axes, measure)
    axes.set(xlabel=measure, xlim=(-0.5, len(steps) - 0.5), ylim=(-0.02, 1.02))
    axes.xaxis.label.set_fontsize(8)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside lower center", ncols=2, fontsize=8)
    return figure


def _on_one_scale(pictures: list[Tensor]) -> Sequence[Tensor]:
    """Volumes become slices with one range, or else a lower contrast would not show."""
    if pictures[0].ndim != 4:
        return pictures
    joined = torch.cat(pictures, dim=-1)
    return slice_picture(joined, [side // 2 for side in joined.shape[1:]]).chunk(len(pictures), -1)


def _strength(figures: CorruptedFigures) -> str:
    return _WORDS[figures.corruption][0].format(figures.strength)


def _condition(figures: CorruptedFigures) -> str:
    return _WORDS[figures.corruption][2].format(_strength(figures))
