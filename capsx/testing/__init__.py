"""Conformance checks for plugin authors. Each takes a registered name or a class, and its options.

They raise AssertionError, so a test is one line: `capsx.testing.check_explainer("mine")`.
"""

from capsx.testing.analyses import check_analysis
from capsx.testing.data import check_dataset
from capsx.testing.maps import check_explainer, check_metric
from capsx.testing.networks import check_architecture, check_router

__all__ = [
    "check_analysis",
    "check_architecture",
    "check_dataset",
    "check_explainer",
    "check_metric",
    "check_router",
]
