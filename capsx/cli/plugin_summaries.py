"""A plugin's summary, read from its source without importing it."""

import ast
import importlib.util
from importlib.metadata import EntryPoint
from pathlib import Path


def summary_of(point: EntryPoint | None) -> str:
    """The first line of a plugin's docstring, read from its file."""
    if point is None:
        return ""
    try:
        top, *rest = point.module.split(".")
        spec = importlib.util.find_spec(top)  # of a top-level name, this imports nothing
        if spec is None or spec.origin is None:
            return ""
        path = Path(spec.origin).parent.joinpath(*rest) if rest else Path(spec.origin)
        tree = ast.parse(
            (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()
        )
    except (OSError, SyntaxError, ValueError, ImportError):
        return ""
    classes = (node for node in tree.body if isinstance(node, ast.ClassDef))
    node = next((node for node in classes if node.name == point.attr), tree)
    return (ast.get_docstring(node) or "").partition("\n")[0]
