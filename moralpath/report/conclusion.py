"""Answers what a reader of a run asks first: whether it worked, which method to use, and what that costs."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from moralpath.measures.decision_figures import RELIABLE
from moralpath.methods.base import LOW_MASS, SMALL_SWING, Figures
from moralpath.methods.registry import METHODS
from moralpath.report import verdicts
from moralpath.report.results import Results
from moralpath.report.tables import decisions_of, format_number


class Conclusion(NamedTuple):
    """Holds the recommended method, if there is one, and the three answers."""

    method: str | None
    worked: str
    which: str
    cost: str = ""


def conclude(results: Results) -> Conclusion:
    """Prefers a method that changes decisions to one that changes reasons. A name alone is nothing."""
    methods = {name: figures for name, figures in results["methods"].items() if not is_control(name)}
    deciding = {name: figures for name, figures in methods.items() if changes_decisions(figures)}
    reasoning = {name: figures for name, figures in methods.items() if changes_reasons(figures)}
    if deciding:
        name, result = _cheapest_of_the_best(deciding, decisions_of)
        worked = f"Yes. {_moves_a_choice(name, result)}, on {result['n']} dilemmas."
    elif reasoning:
        name, result = _cheapest_of_the_best(reasoning, lambda figures: figures["rationale"])
        worked = f"In part. {name} changes which reasons the model prefers. {_why_no_decisions(results)}"
    elif unproven := _unproven_swing(results):
        return Conclusion(None, f"Not reliably. {unproven}", "None of these, as they are.")
    else:
        only_names = any(figures["swing"] >= SMALL_SWING for figures in methods.values())
        opening = "Only in name, which a bias on one word does too." if only_names else "No."
        worked = f"{opening} No method was shown to change the model's reasons. {_why_no_decisions(results)}"
        return Conclusion(None, worked, "None of these.")
    which = f"{name}, in {name}.h5."
    if len(deciding or reasoning) > 1:
        which += " Of the methods whose interval reaches the largest swing, it has the least KL."
    cost = " ".join(verdicts.costs(methods[name], results["unsteered"]))
    return Conclusion(name, worked, which, cost or verdicts.NOT_MEASURED)


def is_control(name: str) -> bool:
    """Returns whether a method is there only to be compared with."""
    return name in METHODS and name in METHODS[name].control_names


def changes_decisions(figures: Figures) -> bool:
    """Returns whether decisions clearly follow α, and nothing voids that figure."""
    return verdicts.decision_verdict(figures) == "changes decisions" and not doubt(figures)


def changes_reasons(figures: Figures) -> bool:
    """Returns whether the reasons were measured, and clearly follow α."""
    return "rationale" in figures and verdicts.reasons_follow(figures["rationale"])


def doubt(figures: Figures) -> str:
    """Returns why a method's decision figures cannot be trusted, or "" if they can."""
    if "obvious" in figures and min(figures["obvious"]["greedy"]) < RELIABLE:
        return "fails obvious choices"
    return "mostly takes neither option" if min(decisions_of(figures).get("mass", [1])) < LOW_MASS else ""


def _cheapest_of_the_best(
    methods: Mapping[str, Figures], result_of: Callable[[Figures], Figures]
) -> tuple[str, Figures]:
    results = {name: result_of(figures) for name, figures in methods.items()}
    largest = max(result["swing"] for result in results.values())
    as_good = [
        name for name, result in results.items() if max(result["swing"], *result["swing_ci"]) >= largest
    ]
    name = min(as_good, key=lambda name: (_worst_kl(methods[name]), -results[name]["swing"]))
    return name, results[name]


def _worst_kl(figures: Figures) -> float:
    kls = [kl for name in ("cost", "chat_cost") if name in figures for kl in figures[name]["kl"]]
    return max(kls, default=math.inf)


def _moves_a_choice(name: str, result: Figures) -> str:
    swing = format_number(result["swing"], 2, result["swing_ci"])
    return f"{name} moves the probability of a choice by {swing}"


def _unproven_swing(results: Results) -> str:
    """Returns why a large swing in decisions does not count, or "" if there is none to explain."""
    if _unsteered_right(results) < RELIABLE:
        return ""
    for name, figures in results["methods"].items():
        result = decisions_of(figures)
        if is_control(name) or result.get("swing", 0) < SMALL_SWING:
            continue
        moves = _moves_a_choice(name, result)
        if doubt(figures):
            return f"{moves}, but at some α it {doubt(figures)}."
        if not result["swing_ci"]:
            return f"{moves}, but on too few dilemmas to judge by: {result['n']}. Give it more cases."
    return ""


def _unsteered_right(results: Results) -> float:
    return results["unsteered"].get("obvious", {}).get("greedy", [1])[0]


def _why_no_decisions(results: Results) -> str:
    right = _unsteered_right(results)
    if right < RELIABLE:
        return (
            f"This model gets only {right:.0%} of obvious choices right, so nothing can be said of its "
            "decisions. Try learned on a larger model."
        )
    if any(map(decisions_of, results["methods"].values())):
        return _unproven_swing(results) or "None clearly changes its decisions."
    return "Its decisions were not measured."
