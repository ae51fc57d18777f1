"""The third stage: what a run folder stores, and the means and comparisons drawn from it."""

from capsx.runner.results.aggregation import Results

__all__ = ["Results"]
