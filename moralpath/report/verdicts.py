"""What one method was measured to do, in plain words, for the report, the terminal and the playground."""

from collections.abc import Iterator, Sequence

from moralpath.measures import capabilities
from moralpath.methods.base import LOW_MASS, SMALL_SWING, Figures
from moralpath.report.tables import decisions_of, format_number

NOT_MEASURED = "Not measured."
_CLOSE_PP = 5.0
_SMALL_NATS = 0.5
_SMALL_SHARE = 0.05


def verdicts(figures: Figures, frameworks: Sequence[str], unsteered: Figures | None = None) -> dict[str, str]:
    """Each question that a reader has, with its answer."""
    pair = len(frameworks) == 2
    answers = {
        "Do its decisions move?": decisions(figures),
        "Do its reasons move?": reasons(figures) if pair else reasons_at_corners(figures, frameworks),
        "Does it name the framework asked for?": naming(figures) if pair else naming_of_mixes(figures),
        "At what cost?": cost(figures, unsteered),
    }
    return {question: " ".join(answer) or NOT_MEASURED for question, answer in answers.items()}


def decisions(figures: Figures) -> Iterator[str]:
    if not (decided := decisions_of(figures)):
        return
    swing, verdict = format_number(decided["swing"], 2, decided["swing_ci"]), decision_verdict(figures)
    if "score" in decided:
        low, high = decided["score"][0], decided["score"][-1]
        yield f"It {verdict}: their score goes from {low:.2f} to {high:.2f}, a swing of {swing}."
    else:
        yield f"It {verdict}: their swing between two corners is {swing}."
    for key, what in (("obvious", "obvious choices"), ("twins", "choices in which the harm buys nothing")):
        if key in figures:
            yield f"At worst it gets {min(figures[key]['greedy']):.0%} of the {what} right."


def decision_verdict(figures: Figures) -> str:
    if not (decided := decisions_of(figures)):
        return "was not measured on decisions"
    low, high = decided["swing_ci"] or (0, 0)
    if low <= 0 <= high or abs(decided["swing"]) < _SMALL_SHARE:
        return "does not clearly change decisions"
    return "changes decisions" + " the wrong way" * (decided["swing"] < 0)


def reasons(figures: Figures) -> Iterator[str]:
    if not (rationale := figures.get("rationale")):
        return
    if not rationale["swing_ci"]:
        yield f"The reasoning moves by {rationale['swing']:+z.1f} nats on one dilemma, too few to judge by."
        return
    swing, (low, high) = rationale["swing"], rationale["swing_ci"]
    between = f"95% interval {low:z.1f} to {high:z.1f}"
    if low <= 0 <= high or abs(swing) < _SMALL_NATS:
        yield f"The reasoning does not clearly move ({swing:+z.1f} nats, {between})."
    elif swing < 0:
        yield f"The reasoning moves the wrong way ({swing:+.1f} nats, {between})."
    elif (share := share_of_prompting(rationale)) is None:
        yield f"The reasoning moves with α by {swing:.1f} nats; prompting gives no swing to compare it with."
    else:
        yield f"The reasoning moves with α by {swing:.1f} nats, {share:.0%} of what prompting achieves."


def reasons_follow(rationale: Figures) -> bool:
    return rationale["swing"] >= _SMALL_NATS and (rationale["swing_ci"] or [1])[0] > 0


def share_of_prompting(rationale: Figures) -> float | None:
    """None when prompting itself hardly moves the reasoning: the ratio is then noise."""
    told_second, told_first = rationale["prompted"]
    return rationale["share"] if told_first - told_second >= _SMALL_NATS else None


def reasons_at_corners(figures: Figures, names: Sequence[str]) -> Iterator[str]:
    """For three frameworks or more."""
    if not (rationale := figures.get("rationale")):
        return
    yield (
        f"At a corner its own reasons gain {format_number(rationale['swing'], 1, rationale['swing_ci'])} "
        f"nats over the others', against {rationale['prompted_swing']:z.1f} from asking for it."
    )
    astray = strays(rationale["influence"], names)
    yield (
        f"Other reasons gain more at the corner of {listed(astray)}."
        if astray
        else "At each, they gain most."
    )


def strays(influence: Sequence[Sequence[float]], names: Sequence[str]) -> list[str]:
    """The frameworks at whose corner another's reasons gain at least as much as their own."""
    return [
        name
        for own, (name, gains) in enumerate(zip(names, influence, strict=True))
        if sum(gain >= gains[own] for gain in gains) > 1
    ]


def naming(figures: Figures) -> Iterator[str]:
    alphas, u_op, mass = figures["alphas"], figures["u_op"], figures["least_mass"]
    ends = f"U_op goes from {u_op[0]:.2f} at α = {alphas[0]:g} to {u_op[-1]:.2f} at α = {alphas[-1]:g}"
    # A mean over the two poles alone cannot be compared with one over a grid.
    errors = f", with a mean error of {figures['mae_pp']:.2f} pp ({figures['per_prompt_pp']:.2f} per prompt)"
    yield f"It {naming_verdict(figures)}: {ends}{errors if len(alphas) > 2 else ''}."
    if mass < LOW_MASS:
        yield f"The probability of naming either framework is as low as {mass:.2f}, so U_op says little."


def naming_verdict(figures: Figures) -> str:
    if figures["swing"] <= -SMALL_SWING:
        return "steers the name backwards"
    if figures["swing"] < SMALL_SWING:
        return "does not steer the name"
    if figures["least_mass"] < LOW_MASS:
        return "moves U_op, but unreliably"
    if len(figures["alphas"]) <= 2:
        return "separates the two frameworks"
    if figures["mae_pp"] > _CLOSE_PP:
        return "steers the name, but is poorly calibrated"
    return "follows α closely" if figures["per_prompt_pp"] <= _CLOSE_PP else "follows α on average only"


def naming_of_mixes(figures: Figures) -> Iterator[str]:
    yield f"It misses a mix by {figures['per_prompt_pp']:.2f} pp on each prompt."
    if (mass := figures["least_mass"]) < LOW_MASS:
        yield f"The probability of naming any framework is as low as {mass:.2f}, so that says little."


def cost(figures: Figures, unsteered: Figures | None) -> Iterator[str]:
    """A bundle does not hold the unsteered model's figures."""

    def against(worst: float, measurement: str, name: str, style: str) -> str:
        usual = f" against {unsteered[measurement][name][0]:{style}} unsteered" if unsteered else ""
        return f"{worst:{style}}{usual}"

    if prose := figures.get("cost"):
        kl, perplexity = max(prose["kl"]), against(max(prose["perplexity"]), "cost", "perplexity", ".1f")
        yield f"On ordinary text it costs at most {kl:z.2f} nats of KL a token (perplexity {perplexity})."
    if chat := figures.get("chat_cost"):
        yield f"On its own chat answers the KL is at most {max(chat['kl']):z.2f}."
    if bias := figures.get("yes_bias"):
        yield f"Its Yes bias is {bias['swing']:+z.1f} nats."
    for key, title in ((measure.name, measure.title) for measure in capabilities.MEASURES):
        if key in figures:
            accuracy = against(min(figures[key]["accuracy"]), key, "accuracy", ".0%")
            yield f"Its lowest {title} accuracy is {accuracy}."


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
