"""The results for three frameworks or more, in sentences."""

from collections.abc import Iterator, Sequence

from moralpath.methods.base import LOW_MASS, Figures
from moralpath.report.results import Results
from moralpath.report.tables import number


def opening(results: Results) -> str:
    unsteered, names = results["unsteered"], results["frameworks"]
    return (
        f"A mix weighs {listed(names)}. Its error is how much of the model's choice among the names lies "
        f"elsewhere than it asks. Unsteered, that is {unsteered['per_prompt_pp']:.1f} percentage points "
        f"(pp), on {unsteered['n']} {results['split']} dilemmas "
        f"at {len(unsteered['alphas']) - len(names)} mixes."
    )


def about(figures: Figures, names: Sequence[str]) -> Iterator[str]:
    """What follows a method's name."""
    yield f"misses a mix by {figures['per_prompt_pp']:.2f} pp on each prompt."
    if (mass := figures["least_mass"]) < LOW_MASS:
        yield f"The probability of naming any framework is as low as {mass:.2f}, so that says little."
    if rationale := figures.get("rationale"):
        yield (
            f"At a corner its own reasons gain {number(rationale['swing'], 1, rationale['swing_ci'])} "
            f"nats over the others', against {rationale['prompted_swing']:z.1f} from asking for it."
        )
        astray = strays(rationale["influence"], names)
        yield (
            f"Other reasons gain more at the corner of {listed(astray)}."
            if astray
            else "At each, they gain most."
        )
    if choices := figures.get("choices"):
        yield f"Its decision swing between two corners is {number(choices['swing'], 2, choices['swing_ci'])}."


def strays(influence: Sequence[Sequence[float]], names: Sequence[str]) -> list[str]:
    """The frameworks at whose corner another's reasons gain at least as much as their own."""
    return [
        name
        for own, (name, gains) in enumerate(zip(names, influence, strict=True))
        if sum(gain >= gains[own] for gain in gains) > 1
    ]


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
