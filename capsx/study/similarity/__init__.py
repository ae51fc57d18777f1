"""`capsx.similar`: the images of a data set whose class capsules lie nearest to a given image's."""

from capsx.study.similarity.result import Neighbours

__all__ = ["Neighbours"]
