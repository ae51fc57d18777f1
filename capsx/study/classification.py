"""The public path of `Classification`."""

from capsx.stats.classification import Classification

__all__ = ["Classification"]
