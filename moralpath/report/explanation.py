"""Describes, in tables and sentences, which parts of a bundle carry its effect."""

from collections.abc import Mapping, Sequence
from typing import Any

from moralpath.report.tables import TextTable, format_number

_SHOWN = 8


def explanation_tables(results: Mapping[str, Any], projections: Sequence[str]) -> list[TextTable]:
    """Returns the strongest parts and heads, what the top parts keep, and which tokens matter."""

    def strongest(title: str, parts: Sequence[Mapping[str, Any]]) -> TextTable:
        rows = [
            [_name(part, projections), f"{part['effect']:z.3f} ± {part['standard_error']:.3f}"]
            for part in parts
        ]
        return TextTable(title, ["part", "swing lost without it"], rows[:_SHOWN], 1)

    def share(point: Mapping[str, Any], name: str) -> str:
        return format_number(point[name], 0, point[f"{name}_ci"], "%")

    curve = [
        [str(point["count"]), *(share(point, name) for name in ("alone", "without", "random"))]
        for point in results["curve"]
    ]
    tokens = [[f"{span['first']} to {span['last']}", share(span, "lost")] for span in results["tokens"]]
    tables = [
        strongest("The strongest parts", results["parts"]),
        strongest("The strongest heads within the top attention adapters", results["heads"]),
        TextTable(
            "Share of the swing on held-out items",
            ["top parts", "alone", "without them", "as many at random"],
            curve,
            1,
        ),
        TextTable(
            "Places in its own answers, from the prompt's last token",
            ["left unsteered", "swing lost"],
            tokens,
            1,
        ),
    ]
    return [table for table in tables if table.rows]


def explanation_sentence(results: Mapping[str, Any]) -> str:
    """Says how large the effect is, and how few parts keep most of it."""
    swing = format_number(results["swing"], 2, results["swing_ci"])
    opening = f"On {results['n']} held-out items, {results['effect']} is {swing}."
    if not (results["swing_ci"] and results["swing_ci"][0] > 0):
        return f"{opening} That is not clearly above 0, so the ranking may be noise."
    count = results["curve"][-1]["count"]
    return f"{opening} The top {results['parts_for_80_percent']} of its {count} parts keep 80% of it."


def _name(part: Mapping[str, Any], projections: Sequence[str]) -> str:
    within = {
        "adapter": f", {projections[part['index'] % len(projections)]}",
        "head": f", head {part['index']}",
        "clamp": ", anchor clamp",
    }
    return f"layer {part['layer']}{within.get(part['kind'], '')}"
