"""A trace in sentences and tables."""

from collections.abc import Iterator, Sequence
from typing import Any

from moralpath.report.results import TraceResults
from moralpath.report.tables import ABSENT, TextTable

_SMALL_NATS = 0.25
_HEADLINE_HEADS = 10


def sentences(trace: TraceResults) -> list[str]:
    """Where the stance travels, how far patching bears that out, and how stable it is."""
    if not is_clear(trace):
        return [
            f"Asking for a framework does not clearly move this model's reasons ({trace['swing']:+z.2f} "
            "nats), so the ranking may be noise. Raise --sizes.trace and --sizes.fit, or change "
            "--trace.instructions or --data.cues."
        ]
    best = ", ".join(f"{head['layer']}.{head['index']}" for head in trace["heads"][:3])
    return [
        " ".join(
            [
                f"The heads that carry most of a requested stance are {best} (layer.head).",
                *_verified(trace),
                *_stable(trace),
            ]
        )
    ]


def is_clear(measured: Any) -> bool:
    """Whether prompting's swing is large enough for a share of it to mean something."""
    return measured["swing"] >= _SMALL_NATS and (measured["swing_ci"] or [1])[0] > 0


def _verified(trace: TraceResults) -> Iterator[str]:
    seen, unseen = (trace["patching"].get(wordings) for wordings in ("seen", "unseen"))
    if not seen or not is_clear(seen):
        return
    counts = [
        point["count"]
        for point in seen["curves"]
        if (point["kind"], point["chosen_by"]) == ("head", "attribution")
    ]
    count = min(counts, key=lambda count: abs(count - _HEADLINE_HEADS))

    def recovered(chosen_by: str, count: int) -> str:
        other = (
            f" ({_head_share(unseen, chosen_by, count)} under unseen wordings)"
            if unseen and is_clear(unseen)
            else ""
        )
        return f"{_head_share(seen, chosen_by, count)}{other}"

    top = recovered("attribution", count)
    yield f"Really patched, on other dilemmas, the top {count} recover {top} of prompting's swing."
    if joint := len(trace["joint_heads"]):
        yield f"A joint set of {joint} recovers {recovered('joint attribution', joint)}."
    of_probes = _head_share(seen, "probes", count)
    yield f"{count} random heads recover {_head_share(seen, 'chance', count)}" + (
        f", and the probes' best {of_probes}." if of_probes else "."
    )


def _head_share(measured: Any, chosen_by: str, count: int) -> str | None:
    shares = {
        (point["kind"], point["chosen_by"], point["count"]): point["share"] for point in measured["curves"]
    }
    return None if (share := shares.get(("head", chosen_by, count))) is None else f"{share:z.0%}"


def _stable(trace: TraceResults) -> Iterator[str]:
    if pairs := [pair for pair in trace["stability"] if pair["kind"] == "head"]:
        samples = "The two halves of the dilemmas" if "half" in pairs[0]["samples"][0] else "Any two seeds"
        least = f"{'at least ' * (len(pairs) > 1)}{min(pair['shared'] for pair in pairs)}"
        yield f"{samples} agree on {least} of the top {pairs[0]['top']}."
        if common := trace["common_dilemmas"]:
            yield f"Their samples have up to {common} of {trace['n']} dilemmas in common."


def heads_sheet(trace: TraceResults, frameworks: Sequence[str]) -> TextTable:
    rows = [
        [
            f"{head['layer']}.{head['index']}",
            f"{head['effect']:z.3f} ± {head['error']:.3f}",
            *(" ".join(map(quoted, words[:2])) for words in head["promotes"]),
            " ".join(quoted(token) for token, _ in head["attends"][:2]),
        ]
        for head in trace["words"]
    ]
    headings = ["head", "effect, nats", *told_headings(frameworks, "promotes"), "attends to"]
    return TextTable("The strongest heads", headings, rows, 1)


def told_headings(frameworks: Sequence[str], verb: str) -> list[str]:
    return [f"{verb}, told {name}" for name in frameworks]


def patching_sheet(trace: TraceResults) -> TextTable:
    measured = list(trace["patching"].values())
    rows = [
        [f"{points[0]['count']} {points[0]['kind']}s", points[0]["chosen_by"]]
        + [_share(point) if is_clear(own) else ABSENT for own, point in zip(measured, points, strict=True)]
        for points in zip(*(own["curves"] for own in measured), strict=True)
    ]
    headings = ["patched", "chosen by", *(f"{wordings} wordings" for wordings in trace["patching"])]
    return TextTable("Share of prompting's swing that patching recovers", headings, rows, 2)


def _share(point: dict[str, Any]) -> str:
    ends = point["share_ci"]
    return f"{point['share']:z.0%}" + (f" ({ends[0]:z.0%} to {ends[1]:z.0%})" if ends else "")


def quoted(token: str) -> str:
    """So that a token of spaces or line ends can be seen."""
    return repr(token.strip(" ") or token)
