"""capsx list"""

import ast
import importlib.util
import json as json_format
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsx import registry


def list_plugins(
    kind: Annotated[
        str | None,
        Argument(help="architecture, router, explainer, metric, dataset, analysis or hook."),
    ] = None,
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the installed plugins, without importing any."""
    kinds = [registry.check_kind(kind)] if kind else [*registry.KINDS, "hook"]
    rows = [
        {
            "kind": plugin.kind,
            "name": plugin.name,
            "package": plugin.package,
            "version": plugin.version,
            "summary": registry.clash(plugin) or _summary_in_source(plugin.entry_point),
        }
        for each in kinds
        for plugin in registry.plugins(each)
        if not plugin.disabled
    ]
    if json:
        print(json_format.dumps(rows, indent=2))
        return
    width = max((len(row["name"]) for row in rows), default=0)
    for each in dict.fromkeys(row["kind"] for row in rows):
        print(registry.plural(each))
        for row in (row for row in rows if row["kind"] == each):
            package = "" if row["package"] == registry.BUILT_IN else f"[{row['package']}] "
            print(f"  {row['name']:{width}}  {package}{row['summary']}")


def _summary_in_source(point: EntryPoint | None) -> str:
    """The first line of a plugin's docstring, read without importing it."""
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
