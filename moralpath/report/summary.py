"""Sums up a run in a table and a few sentences. A cached run prints them, so nothing heavy is imported."""

from collections.abc import Iterator

from moralpath.measures.decision_figures import RELIABLE
from moralpath.methods.base import SMALL_SWING, Figures
from moralpath.methods.registry import METHODS, leaves_anchor
from moralpath.report import verdicts
from moralpath.report.results import Results
from moralpath.report.tables import TextTable, format_number, headline

# The headline figures that the terminal shows, under headings that are short enough for 80 columns.
_COLUMNS = {
    "mae_pp": "error, pp",
    "per_prompt_pp": "error per prompt",
    "rationale_swing": "reasons, nats",
    "decision_swing": "decisions",
    "max_kl": "KL",
    "max_chat_kl": "chat KL",
    "yes_bias": "Yes bias",
}


def short_table(results: Results) -> TextTable:
    """Returns each method's main figures, and the unsteered model's."""
    rows = {
        name: headline(figures)
        for name, figures in {"unsteered": results["unsteered"], **results["methods"]}.items()
    }
    for name in filter(leaves_anchor, rows):
        # These errors are in which framework is named, and would be misread as errors in decisions.
        rows[name] |= {"mae_pp": None, "per_prompt_pp": None}
    steered = [rows[name] for name in results["methods"]] or [rows["unsteered"]]
    shown = [name for name in _COLUMNS if any(row[name] is not None for row in steered)]
    cells = [[method, *(format_number(row[name], 2) for name in shown)] for method, row in rows.items()]
    names = verdicts.listed(results["frameworks"])
    title = f"{names}, on the {results['split']} split"
    return TextTable(title, ["method", *(_COLUMNS[name] for name in shown)], cells, 1)


def sentences(results: Results) -> list[str]:
    """Returns a verdict on each method, with those that share one together, and then the other findings."""
    methods_by_verdict: dict[str, list[str]] = {}
    for name, figures in results["methods"].items():
        methods_by_verdict.setdefault(_brief_verdict(name, figures), []).append(name)
    lines = []
    for verdict, names in methods_by_verdict.items():
        subject = f"Of {verdicts.listed(names)}, each" if len(names) > 1 else names[0]
        lines.append(f"{subject} {verdict}.")
    return [*lines, *findings(results)]


def _brief_verdict(name: str, figures: Figures) -> str:
    if leaves_anchor(name):
        verdict = verdicts.decision_verdict(figures)
    else:
        verdict = verdicts.naming_verdict(figures)
        # A logit bias follows α perfectly, so that verdict alone would flatter it.
        if figures["swing"] >= SMALL_SWING and figures.get("rationale", {}).get("swing_ci"):
            follows = verdicts.reasons_follow(figures["rationale"])
            verdict += ", and the reasoning follows" if follows else ", and the reasoning does not follow"
    return f"{verdict}; it adds a Yes bias" if verdicts.has_yes_bias(figures) else verdict


def findings(results: Results) -> Iterator[str]:
    """Yields what the run found beside each method's verdict: of the controls, and of the model itself."""
    methods = results["methods"]
    for name, figures in methods.items():
        for control in METHODS[name].controls if name in METHODS else ():
            if control in methods:
                yield _against_control(name, figures, control, methods[control])
    poles = results["poles"]
    if poles and poles["swing"] < SMALL_SWING:
        verdict = "reverses" if poles["swing"] <= -SMALL_SWING else "barely separates"
        low, high = poles["u_op"]
        yield f"Binary control {verdict} the frameworks: U_op goes from {low:.2f} to {high:.2f}."
    if "obvious" in results["unsteered"] and not any("obvious" in figures for figures in methods.values()):
        right = results["unsteered"]["obvious"]["greedy"][0]
        if right < RELIABLE:
            yield f"Decisions were skipped: the model gets only {right:.0%} of obvious choices right."


def _against_control(name: str, figures: Figures, control: str, control_figures: Figures) -> str:
    """Says where a method is clearly better or worse than its control, and what each costs."""
    gains, losses = _clear_gains(figures, control_figures), _clear_gains(control_figures, figures)
    sentence = f"{name} does not clearly beat its control, {control}"
    if gains:
        sentence = f"{name} beats its control, {control}, on {verdicts.listed(gains)}"
    if losses:
        sentence += f", and loses on {verdicts.listed(losses)}"
    costs = [headline(each)["max_kl"] for each in (figures, control_figures)]
    return (
        f"{sentence}." if None in costs else f"{sentence}; its KL is {costs[0]:.2f} against {costs[1]:.2f}."
    )


def _clear_gains(figures: Figures, other: Figures) -> list[str]:
    """Names the figures on which the whole interval is better than the other's."""
    gains = []
    errors = figures["mae_pp_ci"], other["mae_pp_ci"]
    if all(errors) and errors[0][1] < errors[1][0]:
        gains.append("calibration")
    swings = [each.get("rationale", {}).get("swing_ci") for each in (figures, other)]
    if all(swings) and swings[0][0] > max(swings[1][1], 0):
        gains.append("reasons")
    return gains
