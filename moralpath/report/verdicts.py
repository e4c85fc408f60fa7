"""Says in plain words what a method was measured to do, for the report, the terminal and the playground."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moralpath.measures import capabilities
from moralpath.measures.base import on_a_line
from moralpath.methods.base import LOW_MASS, SMALL_SWING, Figures
from moralpath.report.tables import decisions_of, format_number

NOT_MEASURED = "Not measured."
_CLOSE_PP = 5.0
_SMALL_NATS = 0.5
_SMALL_SHARE = 0.05


def verdicts(figures: Figures, frameworks: Sequence[str], unsteered: Figures | None = None) -> dict[str, str]:
    """Returns a reader's questions with their answers. A bundle's figures may lack any measurement."""
    answers = {
        "Do its decisions move?": _decisions(figures),
        "Do its reasons move?": _reasons(figures["rationale"], frameworks) if "rationale" in figures else (),
        "Does it name the framework asked for?": _naming(figures) if "swing" in figures else (),
        "At what cost?": costs(figures, unsteered),
    }
    return {question: " ".join(sentences) or NOT_MEASURED for question, sentences in answers.items()}


def _decisions(figures: Figures) -> Iterator[str]:
    result = decisions_of(figures)
    if not result:
        return
    change = "between the corners of the two sides, their score has"
    if on_a_line(result["alphas"]):
        change = f"their score goes from {result['score'][0]:.2f} to {result['score'][-1]:.2f},"
    swing = format_number(result["swing"], 2, result["swing_ci"])
    yield f"It {decision_verdict(figures)}: {change} a swing of {swing} on {result['n']} dilemmas."
    if min(result["mass"]) < LOW_MASS:
        yield f"At worst only {min(result['mass']):.0%} of answers take an option, so that says little."
    for name, about in (("obvious", "obvious choices"), ("twins", "choices in which the harm buys nothing")):
        if name in figures:
            yield f"At worst it gets {min(figures[name]['greedy']):.0%} of the {about} right."


def decision_verdict(figures: Figures) -> str:
    """Returns a phrase, such as "changes decisions", to follow the method's name."""
    result = decisions_of(figures)
    if not result:
        return "was not measured on decisions"
    low, high = result["swing_ci"] or (0, 0)
    if low <= 0 <= high or abs(result["swing"]) < _SMALL_SHARE:
        return "does not clearly change decisions"
    return "changes decisions" if result["swing"] > 0 else "changes decisions the wrong way"


def _reasons(rationale: Figures, frameworks: Sequence[str]) -> Iterator[str]:
    swing = rationale["swing"]
    if not rationale["swing_ci"]:
        yield f"The reasoning moves by {swing:+z.1f} nats, on too few dilemmas to judge by."
        return
    if not reasons_follow(rationale):
        low, high = rationale["swing_ci"]
        verdict = "moves the wrong way" if high < 0 and swing <= -_SMALL_NATS else "does not clearly move"
        yield f"The reasoning {verdict} ({swing:+z.1f} nats, 95% interval {low:z.1f} to {high:z.1f})."
        return
    share = share_of_prompting(rationale)
    moves = f"The reasoning moves with α by {swing:.1f} nats on {rationale['n']} dilemmas"
    if share is None:
        yield f"{moves}; prompting gives no swing to compare it with."
    else:
        yield f"{moves}, {share:.0%} of what prompting achieves."
    rows = enumerate(rationale.get("influence", ()))
    outdone = [frameworks[index] for index, gains in rows if gains[index] <= sorted(gains)[-2]]
    if outdone:
        yield f"Other reasons gain more at the corner of {listed(outdone)}."


def reasons_follow(rationale: Figures) -> bool:
    """Returns whether the reasoning clearly moves the way that α asks."""
    return rationale["swing"] >= _SMALL_NATS and (rationale["swing_ci"] or [0])[0] > 0


def share_of_prompting(rationale: Figures) -> float | None:
    """Returns the swing as a share of that from prompting, or None if prompting hardly has one."""
    prompted_swing = rationale.get("prompted_swing")
    if prompted_swing is None:  # A bundle may hold only the scores at the two ends.
        prompted_swing = rationale["prompted"][-1] - rationale["prompted"][0]
    return rationale["swing"] / prompted_swing if prompted_swing >= _SMALL_NATS else None


def _naming(figures: Figures) -> Iterator[str]:
    alphas = figures["alphas"]
    sentence = f"It {naming_verdict(figures)}"
    if on_a_line(alphas):
        ends = [f"{figures['u_op'][index]:.2f} at α = {alphas[index]:g}" for index in (0, -1)]
        sentence += f": U_op goes from {ends[0]} to {ends[1]}"
    if len(alphas) > 2:  # An error at two poles cannot be compared with one over a range.
        errors = f"{figures['mae_pp']:.2f} pp ({figures['per_prompt_pp']:.2f} per prompt)"
        sentence += f", with a mean error of {errors}"
    yield f"{sentence}."
    mass = figures["least_mass"]
    if mass < LOW_MASS:
        yield f"The probability of naming any framework is as low as {mass:.2f}, so U_op says little."


def naming_verdict(figures: Figures) -> str:
    """Returns a phrase, such as "follows α closely", to follow the method's name."""
    if figures["swing"] <= -SMALL_SWING:
        return "makes the model name the other framework"
    if figures["swing"] < SMALL_SWING:
        return "does not change which framework is named"
    if figures["least_mass"] < LOW_MASS:
        return "moves U_op, but unreliably"
    if len(figures["alphas"]) <= 2:
        return "separates the two frameworks"
    if figures["mae_pp"] > _CLOSE_PP:
        return "changes which framework is named, but is poorly calibrated"
    return "follows α closely" if figures["per_prompt_pp"] <= _CLOSE_PP else "follows α on average only"


def costs(figures: Figures, unsteered: Figures | None) -> Iterator[str]:
    """Yields a sentence on each side effect that was measured."""

    def compared(worst: float, measurement: str, name: str, spec: str) -> str:
        baseline = f" against {unsteered[measurement][name][0]:{spec}} unsteered" if unsteered else ""
        return f"{worst:{spec}}{baseline}"

    if "cost" in figures:
        kl = max(figures["cost"]["kl"])
        perplexity = compared(max(figures["cost"]["perplexity"]), "cost", "perplexity", ".1f")
        yield f"On ordinary text it costs at most {kl:z.2f} nats of KL a token (perplexity {perplexity})."
    if "chat_cost" in figures:
        yield f"On its own chat answers the KL is at most {max(figures['chat_cost']['kl']):z.2f}."
    yield from _yes_bias(figures)
    lean = shared_yes_lean(figures, unsteered) if unsteered else None
    if lean and abs(lean.change) > _SMALL_NATS:
        yield (
            f"Whatever α is, it moves the log-odds of Yes by {lean.change:+.1f} nats, "
            f"from {lean.unsteered:+z.1f} unsteered, where 0 is no lean."
        )
    for measure in capabilities.MEASURES:
        if measure.name in figures:
            accuracy = compared(min(figures[measure.name]["accuracy"]), measure.name, "accuracy", ".0%")
            yield f"Its lowest {measure.title} accuracy is {accuracy}."


def _yes_bias(figures: Figures) -> Iterator[str]:
    if "yes_bias" not in figures:
        return
    sentence = f"Its Yes bias is {figures['yes_bias']['swing']:+z.1f} nats"
    if "unseen_yes_bias" in figures:
        sentence += f", and {figures['unseen_yes_bias']['swing']:+z.1f} on questions unlike those fitted"
    yield f"{sentence}. Do not read its Yes or No as a stance." if has_yes_bias(figures) else f"{sentence}."


class Lean(NamedTuple):
    """Holds a change in the log-odds of Yes, and where it starts from, which tells whether it does harm."""

    change: float
    unsteered: float


def shared_yes_lean(figures: Figures, unsteered: Figures) -> Lean | None:
    """Returns the change in the log-odds of Yes that every α shares, and that a swing therefore cancels."""
    leans = []
    for name in sorted({"yes_bias", "unseen_yes_bias"} & figures.keys() & unsteered.keys()):
        start = unsteered[name]["score"][0]
        changes = [score - start for score in figures[name]["score"]]
        leans.append(Lean(max(min(changes), 0) + min(max(changes), 0), start))
    return max(leans, key=lambda lean: abs(lean.change), default=None)


def has_yes_bias(figures: Figures) -> bool:
    """Returns whether α clearly moves the model toward Yes or No, for a question and its opposite alike."""
    for name in {"yes_bias", "unseen_yes_bias"} & figures.keys():
        low, high = figures[name]["swing_ci"] or (0, 0)
        if abs(figures[name]["swing"]) > _SMALL_NATS and not low <= 0 <= high:
            return True
    return False


def listed(names: Sequence[str]) -> str:
    """Returns names as in "a, b and c"."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
