"""`capsx.rank`: images in the order of their capsules' lengths, with its figures and its page."""

from capsx.study.ranking.study import Study

__all__ = ["Study"]
