"""Whether a model does much better than guessing."""

from capsx.runner.results.manifest import Experiment
from capsx.stats import accuracy


def is_near_chance(subject: Experiment) -> bool:
    if subject.accuracy is None:
        return False
    chance = subject.top_k / len(subject.classes)
    return accuracy.is_near_chance(subject.accuracy, subject.balanced_accuracy, chance)


def chance_figures(subject: Experiment) -> str:
    """The figures that show it, as far as the run folder holds them."""
    shares = {
        "accuracy": subject.accuracy,
        "balanced accuracy": subject.balanced_accuracy,
        "majority's share": subject.majority_share,
        "chance": subject.top_k / len(subject.classes),
    }
    return ", ".join(f"{name} {share:.1%}" for name, share in shares.items() if share is not None)


def near_chance_warning(subject: Experiment) -> str | None:
    if not is_near_chance(subject):
        return None
    return accuracy.chance_warning(subject.title, chance_figures(subject))
