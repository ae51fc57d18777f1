"""capsx list"""

import json as json_format
from typing import Annotated

from typer import Argument, Option

from capsx import registry
from capsx.cli.plugin_summaries import summary_of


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
            "summary": registry.clash(plugin) or summary_of(plugin.entry_point),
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
