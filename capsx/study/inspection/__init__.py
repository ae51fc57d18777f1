"""`capsx.inspect`: runs the analyses, and joins their sections into a page."""

from capsx.study.inspection.result import Inspection

__all__ = ["Inspection"]
