"""The section that says which frequencies mark each class."""

from pathlib import Path

from matplotlib.figure import Figure

from capsx.core import Analysis, AnalysisRun, Section
from capsx.plugins.analyses.frequencies.figure import MOST_DRAWN_CLASSES, frequencies_figure
from capsx.plugins.analyses.frequencies.measuring import (
    LEAST_SHARE,
    OTHER_PLACES,
    Band,
    ClassFrequencies,
    Frequencies,
    measure_frequencies,
)
from capsx.toolkit import counted, cut_name, in_range, listed, render_section

_LONGEST_NAME = 60


class FrequenciesAnalysis(Analysis):
    """The frequencies that mark each class of signals, from `vote-map`'s terms in frequency.

    The terms are averaged over the signals of a class that the model recognises. Its strongest
    bands are then removed from those signals, and so are bands of the same widths elsewhere.

    Args:
        signals: the size of the sample.
    """

    spatial_axes = frozenset({1})
    needs_labels = False
    takes_several_labels = True

    def __init__(self, signals: int = 1000) -> None:
        self.signals = in_range("signals", signals, 1, 100_000)

    def measure(self, run: AnalysisRun) -> Frequencies:
        return measure_frequencies(run, self.signals)

    def section(self, result: Frequencies) -> Section:
        return render_section(
            "Frequencies",
            _conclusion(result),
            Path(__file__).with_name("frequencies.html"),
            found=result,
            band_words=_band_words,
            no_bands=_why_no_bands,
            least_share=LEAST_SHARE,
            other_places=OTHER_PLACES,
            most_drawn=MOST_DRAWN_CLASSES,
        )

    def figures(self, result: Frequencies) -> dict[str, Figure]:
        return {"The frequencies that speak for each class": frequencies_figure(result)}

    def printed_lines(self, result: Frequencies) -> list[str]:
        lines = [f"Frequencies that mark each class, in {result.unit}:"]
        sampled = [(label, each) for label, each in enumerate(result.classes) if each.sampled]
        for label, each in sampled[:MOST_DRAWN_CLASSES]:
            facts = [listed(map(_band_words, each.bands)) if each.bands else _why_no_bands(each)]
            if each.without_bands is not None:
                facts.append(f"{each.without_bands:.0%} still recognised without them")
            if each.bias_share is not None:
                facts.append(f"biases {each.bias_share:.0%} of the score")
            if 0 < each.recognised < each.sampled:
                facts.append(f"from the {each.recognised:,} recognised of {each.sampled:,}")
            lines.append(f"  {cut_name(each.name, label, _LONGEST_NAME)}: {'; '.join(facts)}")
        if len(sampled) > MOST_DRAWN_CLASSES:
            lines.append(f"  and {len(sampled) - MOST_DRAWN_CLASSES:,} more in the report")
        return lines


def _band_words(band: Band) -> str:
    low, high = (f"{end:,.0f}" if end >= 100 else f"{end:.3g}" for end in (band.low, band.high))
    return low if low == high else f"{low} to {high}"


def _why_no_bands(each: ClassFrequencies) -> str:
    return "no band stands out" if each.recognised else "no signal was recognised"


def _conclusion(found: Frequencies) -> list[str]:
    known = [each for each in found.classes if each.recognised]
    needed = sum(
        each.without_bands < 0.5 <= each.without_others
        for each in known
        if each.without_bands is not None and each.without_others is not None
    )
    sentences = [
        f"For {needed:,} of the {counted(len(known), 'class', 'classes')} that the model "
        "recognises, most signals are no longer recognised once their strongest bands are removed, "
        "while most survive the loss of other bands."
    ]
    survivors = [each for each in known if each.without_bands is None or each.without_bands >= 0.5]
    if by_biases := sum((each.bias_share or 0) > 0.5 for each in survivors):
        sentences.append(
            f"For {by_biases:,} of the rest, the biases carry most of the score: the model may know such a "
            "class by what its signals lack, which no band shows."
        )
    return sentences
