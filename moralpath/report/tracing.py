"""Describes a trace in sentences and tables."""

from collections.abc import Iterator, Sequence
from typing import Any

from moralpath.report.results import TraceResults
from moralpath.report.tables import TextTable, format_number

_SMALL_NATS = 0.25
_HEADLINE_HEADS = 10


def sentences(trace: TraceResults) -> list[str]:
    """Says where the stance travels, how far patching bears that out, and how stable it is."""
    if not is_clear(trace):
        return [
            f"Asking for a framework does not clearly move this model's reasons ({trace['swing']:+z.2f} "
            "nats), so the ranking may be noise. Raise --sizes.trace and --sizes.fit, or change "
            "--trace.instructions or --data.cues."
        ]
    best = ", ".join(f"{head['layer']}.{head['index']}" for head in trace["heads"][:3])
    opening = f"The strongest heads for a requested stance are {best} (layer.head)."
    return [" ".join([opening, *_about_patching(trace), *_about_stability(trace)])]


def is_clear(figures: Any) -> bool:
    """Returns whether the swing from prompting is large enough for a share of it to mean something."""
    return figures["swing"] >= _SMALL_NATS and (not figures["swing_ci"] or figures["swing_ci"][0] > 0)


def _about_patching(trace: TraceResults) -> Iterator[str]:
    seen = _head_shares(trace, "seen")
    unseen = _head_shares(trace, "unseen")
    if not seen:
        return

    def recovered(*selection: Any) -> str:
        return f"{seen[selection]} ({unseen[selection]} under unseen wordings)" if unseen else seen[selection]

    counts = [count for chosen_by, count in seen if chosen_by == "attribution"]
    count = min(counts, key=lambda count: abs(count - _HEADLINE_HEADS))
    top = recovered("attribution", count)
    yield f"Really patched, on other dilemmas, the top {count} recover {top} of prompting's swing."
    joint = len(trace["joint_heads"])
    if joint:
        yield f"A joint set of {joint} recovers {recovered('joint attribution', joint)}."
    probes = f", and the probes' best {seen['probes', count]}" if ("probes", count) in seen else ""
    yield f"{count} random heads recover {seen['chance', count]}{probes}."


def _head_shares(trace: TraceResults, wordings: str) -> dict[Any, str]:
    """Returns what heads recover, by how they were chosen and their number, if the swing is clear."""
    patching = trace["patching"].get(wordings)
    if not patching or not is_clear(patching):
        return {}
    points = [point for point in patching["curves"] if point["kind"] == "head"]
    return {(point["chosen_by"], point["count"]): f"{point['share']:z.0%}" for point in points}


def _about_stability(trace: TraceResults) -> Iterator[str]:
    pairs = [pair for pair in trace["stability"] if pair["kind"] == "head"]
    if not pairs:
        return
    samples = "The two halves of the dilemmas" if "half" in pairs[0]["samples"][0] else "Any two seeds"
    agree = "agree on at least" if len(pairs) > 1 else "agree on"
    yield f"{samples} {agree} {min(pair['shared'] for pair in pairs)} of the top {pairs[0]['top']}."
    if trace["common_dilemmas"]:
        yield f"Their samples have up to {trace['common_dilemmas']} of {trace['n']} dilemmas in common."


def heads_sheet(trace: TraceResults, frameworks: Sequence[str]) -> TextTable:
    """Returns a table of the strongest heads, with the words that they promote and attend to."""
    rows = []
    for head in trace["words"]:
        effect = f"{head['effect']:z.3f} ± {head['error']:.3f}"
        promotes = [" ".join(map(quoted, words[:2])) for words in head["promotes"]]
        attends = " ".join(quoted(token) for token, _ in head["attends"][:2])
        rows.append([f"{head['layer']}.{head['index']}", effect, *promotes, attends])
    headings = ["head", "effect, nats", *(f"promotes, told {name}" for name in frameworks), "attends to"]
    return TextTable("The strongest heads", headings, rows, 1)


def patching_sheet(trace: TraceResults) -> TextTable:
    """Returns a table of what each selection recovers under each set of wordings."""
    rows: dict[int, list[str]] = {}
    for patching in trace["patching"].values():
        for index, point in enumerate(patching["curves"]):
            row = rows.setdefault(index, [f"{point['count']} {point['kind']}s", point["chosen_by"]])
            share = point["share"] if is_clear(patching) else None
            row.append(format_number(share, 0, point["share_ci"], "%"))
    headings = ["patched", "chosen by", *(f"{wordings} wordings" for wordings in trace["patching"])]
    return TextTable("Share of prompting's swing that patching recovers", headings, list(rows.values()), 2)


def quoted(token: str) -> str:
    """Returns a token in quotes, so that one of spaces or line ends can be seen."""
    return repr(token.strip(" ") or token)
