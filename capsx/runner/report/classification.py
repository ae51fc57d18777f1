"""How well a benchmark's models classify."""

from collections.abc import Sequence

from capsx.runner.results.manifest import Experiment
from capsx.stats.intervals import Estimate
from capsx.stats.means import across_seeds


def shares(seeds: Sequence[Experiment]) -> dict[str, Estimate | None]:
    """Accuracy and what must stand beside it, over seeds. None where an old run folder lacks one."""
    values = {
        "balanced accuracy": [subject.balanced_accuracy for subject in seeds],
        "accuracy": [subject.accuracy for subject in seeds],
        "majority": [seeds[0].majority_share],
    }
    return {name: _estimate(measured) for name, measured in values.items()}


def _estimate(values: Sequence[float | None]) -> Estimate | None:
    known = [value for value in values if value is not None]
    return across_seeds(known) if len(known) == len(values) else None
