"""An analysis that gives a benchmark a column."""

from dataclasses import dataclass

from capsx.core import Analysis, Section


@dataclass
class TopScores:
    mean: float
    images: int


class Confidence(Analysis):
    def __init__(self, scale: float = 1.0, column: str = "confidence"):
        self.scale, self.column = scale, column

    def measure(self, run):
        return TopScores(self.scale * float(run.scores.max(dim=1).values.mean()), len(run.data))

    def section(self, result):
        return Section("Confidence", f"{result.mean:.3f}")

    def columns(self, result):
        return {self.column: result.mean}
