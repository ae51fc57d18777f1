"""The third stage: what a run folder stores, and the means and comparisons drawn from it."""

from capsx.runner.results.aggregation import RESULT_COLUMNS, Results, estimate_columns

__all__ = ["RESULT_COLUMNS", "Results", "estimate_columns"]
