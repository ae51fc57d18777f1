"""What a comparison of two classifiers shows, in words that claim no more than that."""

from capsx.stats.differences import LEVEL, Difference, Differences
from capsx.stats.task_figures import FIGURES

_OWN = {figure.words: figure for figure in FIGURES.values()}
_IN_POINTS = {"balanced accuracy", "accuracy", "sensitivity", "specificity"}


def named_differences(found: Differences) -> dict[str, Difference]:
    """By name, with the one that decides the conclusion first."""
    named = {"balanced accuracy": found.balanced_accuracy, "accuracy": found.accuracy}
    if found.auc is not None:
        named["AUC"] = found.auc
    return named | {FIGURES[name].words: each for name, each in found.figures.items()}


def is_in_points(figure: str) -> bool:
    """Whether it is shown as a percentage, and its difference in percentage points."""
    return figure.removeprefix("mean ") in _IN_POINTS


def signed(value: float, figure: str) -> str:
    """An AUC as it is, and an accuracy in points. What is not zero is never rounded to zero."""
    value, decimals = (100 * value, 1) if is_in_points(figure) else (value, 3)
    if abs(value) < 1e-12:
        return f"{0:.{decimals}f}"
    while round(value, decimals) == 0:
        decimals += 1
    return f"{value:+.{decimals}f}"


def p_text(p_value: float) -> str:
    """As `0.031` or `< 0.001`. It is never rounded up to 0.05."""
    if p_value < 0.001:
        return "< 0.001"
    return "< 0.05" if p_value < LEVEL <= round(p_value, 3) else f"{p_value:.3f}"


def describe(found: Difference, figure: str) -> str:
    """As `+1.2 points, 95% interval -0.3 to +2.7, p = 0.120`."""
    text = signed(found.difference, figure) + (" points" if is_in_points(figure) else "")
    if found.low is None or found.high is None or found.p_value is None:
        return text
    p = p_text(found.p_value)
    interval = f"{signed(found.low, figure)} to {signed(found.high, figure)}"
    return f"{text}, 95% interval {interval}, p {p if p.startswith('<') else f'= {p}'}"


def conclusion(found: Differences, first: str, second: str) -> str:
    """One sentence on one training of each of two named models.

    Balanced accuracy alone decides it, since one of several tests would pass by luck too often.
    """
    (figure, deciding), *others = named_differences(found).items()
    numbers = f"{first} minus {second}: {describe(deciding, figure)}"

    def leader(name: str, each: Difference) -> str:
        higher_is_better = name not in _OWN or _OWN[name].higher_is_better
        return first if (each.difference > 0) == higher_is_better else second

    if deciding.is_shown:
        verdict = (
            f"{leader(figure, deciding)} has the higher {figure}, by more than the luck of the test "
            f"images explains ({numbers})"
        )
    else:
        verdict = (
            f"these images show neither that {first} and {second} differ in {figure} nor that "
            f"they are equal ({numbers})"
        )
    dissent = [
        f"{name} favours {leader(name, each)} ({describe(each, name)})"
        for name, each in others
        if each.is_shown
        and not (deciding.is_shown and leader(name, each) == leader(figure, deciding))
    ]
    though = f", though {' and '.join(dissent)}" if dissent else ""
    return f"As trained this once, {verdict}{though}."
