"""Adds a list of the explainers that beat the controls to each report."""

from html import escape
from typing import Any

from capsx import hookimpl
from capsx.core import Section


@hookimpl
def capsx_report_section(rows: list[dict[str, Any]]) -> Section:
    wins = (row for row in rows if row["verdict"] == "better")
    items = "".join(
        f"<li>{escape(row['explainer'])} on {escape(row['metric'])}</li>" for row in wins
    )
    return Section("Better than the controls", f"<ul>{items}</ul>" if items else "<p>None.</p>")
