"""Whether a model does much better than guessing."""

from capsx.runner.results.manifest import Subject
from capsx.training.accuracy import chance_warning


def is_near_chance(subject: Subject) -> bool:
    """By either accuracy: a model that always names the largest class has a high plain one."""
    shares = [share for share in (subject.accuracy, subject.balanced_accuracy) if share is not None]
    if not shares:
        return False
    return chance_warning(min(shares), len(subject.classes), subject.top_k, "") is not None


def chance_figures(subject: Subject) -> str:
    """The figures that show it, as far as the run folder holds them."""
    shares = {
        "accuracy": subject.accuracy,
        "balanced accuracy": subject.balanced_accuracy,
        "majority's share": subject.majority_share,
        "chance": subject.top_k / len(subject.classes),
    }
    return ", ".join(f"{name} {share:.1%}" for name, share in shares.items() if share is not None)


def near_chance_warning(subject: Subject) -> str | None:
    if not is_near_chance(subject):
        return None
    return (
        f"The accuracy of {subject.title} is near chance ({chance_figures(subject)}), so "
        "explanations of it mean little. Check its training, preprocessing, normalisation and "
        "class order."
    )
