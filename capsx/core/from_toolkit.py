"""The toolkit's names that `capsx.core` also offers, because plugins import them from there."""

from capsx.toolkit.capsules import squash
from capsx.toolkit.captum_adapter import CaptumExplainer
from capsx.toolkit.votes import DenseVotes, LinearVotes, linear_votes

__all__ = ["CaptumExplainer", "DenseVotes", "LinearVotes", "linear_votes", "squash"]
