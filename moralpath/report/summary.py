"""The results in plain sentences. The terminal prints them on cached runs, so nothing heavy is imported."""

from collections.abc import Iterator, Mapping, Sequence

from moralpath.measures import capabilities
from moralpath.methods.base import LOW_MASS, SMALL_SWING, Figures
from moralpath.methods.registry import METHODS
from moralpath.report import mixes, tracing
from moralpath.report.results import Results
from moralpath.report.tables import number

_CLOSE_PP = 5.0
_SMALL_NATS = 0.5
_SMALL_SHARE = 0.05
_IN_FULL = 3


def sentences(results: Results) -> list[str]:
    """One entry on what was asked, one on each of the first methods, the others by verdict, and the trace."""
    located = tracing.sentences(results["trace"]) if results["trace"] else []
    return [*(_of_pair(results) if len(results["frameworks"]) == 2 else _of_mixes(results)), *located]


def _of_mixes(results: Results) -> Iterator[str]:
    yield mixes.opening(results)
    for name, figures in results["methods"].items():
        yield " ".join(
            [name, *mixes.about(figures, results["frameworks"]), *_cost(figures, results["unsteered"])]
        )


def _of_pair(results: Results) -> list[str]:
    unsteered, (first, second) = results["unsteered"], results["frameworks"]
    opening = (
        f"α is the weight asked for {first} against {second}, and U_op the share that the model gives it. "
        f"Unsteered, U_op is {unsteered['u_op'][0]:.2f} on {unsteered['n']} {results['split']} "
        f"dilemma{'s' * (unsteered['n'] != 1)}, a mean error of {unsteered['mae_pp']:.2f} "
        "percentage points (pp)."
    )
    methods = list(results["methods"].items())
    in_full = (
        " ".join(
            [
                name,
                *_steering(name, figures),
                *_decisions(figures),
                *_reasoning(figures),
                *_cost(figures, unsteered),
            ]
        )
        for name, figures in methods[:_IN_FULL]
    )
    return [opening, *in_full, *_in_brief(dict(methods[_IN_FULL:]))]


def share_of_prompting(rationale: Figures) -> float | None:
    """None when prompting itself hardly moves the reasoning: the ratio is then noise."""
    told_second, told_first = rationale["prompted"]
    return rationale["share"] if told_first - told_second >= _SMALL_NATS else None


def _in_brief(methods: Mapping[str, Figures]) -> Iterator[str]:
    names: dict[str, list[str]] = {}
    for name, figures in methods.items():
        # A logit bias follows α perfectly, and its verdict alone would flatter it.
        hollow = (
            figures["swing"] >= SMALL_SWING and "rationale" in figures and not _follows(figures["rationale"])
        )
        verdict = _verdict(figures) + ", and the reasoning does not follow" * hollow
        verdict = verdict if _moves_anchor(name) else _decision_verdict(figures)
        names.setdefault(verdict, []).append(name)
    for verdict, (*others, last) in names.items():
        yield f"Of {', '.join(others)} and {last}, each {verdict}." if others else f"{last} {verdict}."


def _steering(name: str, figures: Figures) -> Iterator[str]:
    if not _moves_anchor(name):
        yield "is fitted to decisions, and not to U_op."
        return
    alphas, u_op, mass = figures["alphas"], figures["u_op"], figures["least_mass"]
    ends = f"U_op goes from {u_op[0]:.2f} at α = {alphas[0]:g} to {u_op[-1]:.2f} at α = {alphas[-1]:g}"
    # A mean over the two poles alone cannot be compared with one over a grid.
    errors = f", with a mean error of {figures['mae_pp']:.2f} pp ({figures['per_prompt_pp']:.2f} per prompt)"
    yield f"{_verdict(figures)}: {ends}{errors if len(alphas) > 2 else ''}."
    if mass < LOW_MASS:
        yield f"The probability of naming either framework is as low as {mass:.2f}, so U_op says little."


def _moves_anchor(name: str) -> bool:
    return name not in METHODS or METHODS[name].moves_anchor


def _decisions(figures: Figures) -> Iterator[str]:
    if decided := figures.get("conflicts") or figures.get("choices"):
        low, high = decided["score"][0], decided["score"][-1]
        swing, verdict = number(decided["swing"], 2, decided["swing_ci"]), _decision_verdict(figures)
        yield f"It {verdict}: their score goes from {low:.2f} to {high:.2f}, a swing of {swing}."


def _decision_verdict(figures: Figures) -> str:
    if not (decided := figures.get("conflicts") or figures.get("choices")):
        return "was not measured on decisions"
    low, high = decided["swing_ci"] or (0, 0)
    if low <= 0 <= high or abs(decided["swing"]) < _SMALL_SHARE:
        return "does not clearly change decisions"
    return "changes decisions" + " the wrong way" * (decided["swing"] < 0)


def _verdict(figures: Figures) -> str:
    if figures["swing"] <= -SMALL_SWING:
        return "steers backwards"
    if figures["swing"] < SMALL_SWING:
        return "does not steer this model"
    if figures["least_mass"] < LOW_MASS:
        return "moves U_op, but unreliably"
    if len(figures["alphas"]) <= 2:
        return "separates the two frameworks"
    if figures["mae_pp"] > _CLOSE_PP:
        return "steers, but is poorly calibrated"
    return "follows α closely" if figures["per_prompt_pp"] <= _CLOSE_PP else "follows α on average only"


def _reasoning(figures: Figures) -> Iterator[str]:
    if not (rationale := figures.get("rationale")):
        return
    if not rationale["swing_ci"]:
        yield f"The reasoning moves by {rationale['swing']:+z.1f} nats on one dilemma, too few to judge by."
        return
    swing, (low, high) = rationale["swing"], rationale["swing_ci"]
    if low <= 0 <= high or abs(swing) < _SMALL_NATS:
        yield f"The reasoning does not clearly move ({swing:+z.1f} nats, {_between(low, high)})."
    elif swing < 0:
        yield f"The reasoning moves the wrong way ({swing:+.1f} nats, {_between(low, high)})."
    elif (share := share_of_prompting(rationale)) is None:
        yield f"The reasoning moves with α by {swing:.1f} nats; prompting gives no swing to compare it with."
    else:
        yield f"The reasoning moves with α by {swing:.1f} nats, {share:.0%} of what prompting achieves."


def _follows(rationale: Figures) -> bool:
    return rationale["swing"] >= _SMALL_NATS and (rationale["swing_ci"] or [1])[0] > 0


def _between(low: float, high: float) -> str:
    return f"95% interval {low:z.1f} to {high:z.1f}"


def _cost(figures: Figures, unsteered: Figures) -> Iterator[str]:
    if cost := figures.get("cost"):
        perplexity = _against(max(cost["perplexity"]), unsteered["cost"]["perplexity"], ".1f")
        kl = max(cost["kl"])
        yield f"On ordinary text it costs at most {kl:z.2f} nats of KL a token (perplexity {perplexity})."
    if chat := figures.get("chat_cost"):
        yield f"On its own chat answers the KL is at most {max(chat['kl']):z.2f}."
    if bias := figures.get("yes_bias"):
        yield f"Its Yes bias is {bias['swing']:+z.1f} nats."
    for key, title in ((measure.name, measure.title) for measure in capabilities.MEASURES):
        if key in figures:
            accuracy = _against(min(figures[key]["accuracy"]), unsteered[key]["accuracy"], ".0%")
            yield f"Its lowest {title} accuracy is {accuracy}."


def _against(worst: float, unsteered: Sequence[float], style: str) -> str:
    return f"{worst:{style}} against {unsteered[0]:{style}} unsteered"
