"""The line that says what a plugin is, for the reader of a report."""

from capsx.core import Explainer, Metric


def summary_of(plugin: Explainer | Metric | type) -> str:
    """Its `summary`, or else the first line of its docstring."""
    declared = getattr(plugin, "summary", "")
    if declared and isinstance(declared, str):
        return declared
    return (plugin.__doc__ or "").strip().partition("\n")[0]
