"""The library's verbs: look a name up, check the input, batch the work."""

from capsx.api.datasets import dataset
from capsx.api.evaluating import evaluate
from capsx.api.explaining import explain
from capsx.api.models import build
from capsx.api.voting import voters

__all__ = ["build", "dataset", "evaluate", "explain", "voters"]
