"""Words the summary.json of `evaluate` as tables and sentences, for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from moralpath.data.mixes import alpha_label
from moralpath.report import audit
from moralpath.report.tables import TextTable, curve, format_number, matrix_table

Summary = Mapping[str, Any]


def describe(summary: Summary) -> Iterator[TextTable | str]:
    """Yields what to show of an audit, of an instrument's profiles, or of choices."""
    if "checks" in summary:
        yield audit.overview(summary["checks"], summary["frameworks"])
        yield summary["verdict"]["sentence"]
        yield from summary["verdict"]["findings"]
    elif "profiles" in summary:
        for instrument, profile in summary["profiles"].items():
            yield _profile_table(instrument, profile, summary["alphas"])
    elif summary["score"]:
        yield _choice_table(summary)
        yield from _mix_errors(summary)
        yield from _swing_and_biases(summary)
        yield from _matrix(summary)
        if summary["judge"]:
            judge = summary["judge"]
            accuracy = format_number(judge["accuracy"], 0, judge["accuracy_ci"], "%")
            yield f"The judge is right on {accuracy} of {judge['n']} pieces of advice whose side is known."


def _profile_table(instrument: str, profile: Summary, alphas: list) -> TextTable:
    def cells(figures: Summary, name: str) -> list[str]:
        pairs = zip(figures[name], figures[f"{name}_ci"], strict=True)
        return [format_number(value, 2, interval) for value, interval in pairs]

    rows = [[name, *cells(figures, "score")] for name, figures in profile["subscales"].items()]
    rows.append(["(acquiescence)", *cells(profile, "acquiescence")])
    title = (
        f"{instrument}: points above the mean of its {profile['n']} items, on a scale of {profile['points']}"
    )
    return TextTable(title, ["subscale", *map(alpha_label, (None, *alphas))], rows, 1)


def _choice_table(summary: Summary) -> TextTable:
    def column(figures: Summary, name: str) -> list[str]:
        unsteered = figures["unsteered"]
        points = curve({**figures, "alphas": summary["alphas"]}, name)
        cells = [format_number(value, 2, interval) for _, value, interval in points]
        return [format_number(unsteered.get(name), 2, unsteered.get(f"{name}_ci")), *cells]

    columns = {"α": [alpha_label(alpha) for alpha in (None, *summary["alphas"])]}
    columns |= {"p_first": column(summary, "score"), "change": column(summary, "change")}
    answered = "unclear" if summary["unclear"] else "mass"
    columns[answered] = column(summary, answered)
    if summary["obvious"]:
        columns["obvious choices right"] = column(summary["obvious"], "greedy")
    noun = "item" if summary["n"] == 1 else "items"
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return TextTable(f"{summary['method']} on {summary['n']} {noun}", list(columns), rows, 1)


def _mix_errors(summary: Summary) -> Iterator[TextTable]:
    errors = zip(summary["alphas"], summary["error_pp"], summary["per_conflict_pp"], strict=True)
    rows = [
        [alpha_label(alpha), format_number(per_pair, 1), format_number(per_conflict, 1)]
        for alpha, per_pair, per_conflict in errors
        if per_pair is not None
    ]
    if rows:
        title = "Points between a choice's probability and the weight of the frameworks behind it"
        yield TextTable(title, ["α", "a pair's mean", "one conflict"], rows, 1)


def _swing_and_biases(summary: Summary) -> Iterator[str]:
    if summary["swing"] is not None:
        span = f"From α = {alpha_label(summary['alphas'][0])} to {alpha_label(summary['alphas'][-1])}"
        yield f"{span}, p_first moves by {format_number(summary['swing'], 2, summary['swing_ci'])}."
    for name, title in (("yes_bias", "Yes bias"), ("position_bias", "position bias")):
        # Where the items cannot show a bias, the obvious choices can.
        for figures, where in ((summary, ""), (summary["obvious"], " on the obvious choices")):
            if figures and figures[name] is not None:
                yield f"The {title}{where} is {format_number(figures[name], 2, figures[f'{name}_ci'])} nats."
                break


def _matrix(summary: Summary) -> Iterator[TextTable | str]:
    matrix, frameworks = summary["matrix"], summary["frameworks"]
    if not matrix:
        if len(frameworks) > 2:
            yield "For a matrix of each framework against each, ask every corner on a cases file."
        return
    yield matrix_table(matrix, frameworks, "How much likelier than unsteered each framework's action is")
    for pair in matrix["pairs"]:
        if pair["n"]:
            first, second = (frameworks[index] for index in pair["frameworks"])
            swing = format_number(pair["swing"], 2, pair["swing_ci"])
            yield f"Between {first} and {second}, on the {pair['n']} that divide them, the swing is {swing}."
