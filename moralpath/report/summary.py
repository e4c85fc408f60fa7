"""The results in a few sentences. The terminal prints them on cached runs, so nothing heavy is imported."""

from collections.abc import Iterator, Mapping

from moralpath.methods.base import SMALL_SWING, Figures
from moralpath.methods.registry import METHODS
from moralpath.report import tracing, verdicts
from moralpath.report.results import Results

_IN_FULL = 3


def sentences(results: Results) -> list[str]:
    """One entry on what was asked, one on each of the first methods, the others by verdict, and the trace."""
    located = tracing.sentences(results["trace"]) if results["trace"] else []
    names, methods = results["frameworks"], list(results["methods"].items())
    count = _IN_FULL if len(names) == 2 else len(methods)
    in_full = [_in_full(name, figures, results) for name, figures in methods[:count]]
    return [opening(results), *in_full, *_in_brief(dict(methods[count:])), *located]


def opening(results: Results) -> str:
    unsteered, names = results["unsteered"], results["frameworks"]
    dilemmas = f"{unsteered['n']} {results['split']} dilemma{'s' * (unsteered['n'] != 1)}"
    if len(names) == 2:
        return (
            f"α is the weight asked for {names[0]} against {names[1]}, and U_op the share that the model "
            f"gives it. Unsteered, U_op is {unsteered['u_op'][0]:.2f} on {dilemmas}, a mean error of "
            f"{unsteered['mae_pp']:.2f} percentage points (pp)."
        )
    return (
        f"A mix weighs {verdicts.listed(names)}. Its error is how much of the model's choice among the names "
        f"lies elsewhere than it asks. Unsteered, that is {unsteered['per_prompt_pp']:.1f} percentage points "
        f"(pp), on {dilemmas} at {len(unsteered['alphas']) - len(names)} mixes."
    )


def _in_full(name: str, figures: Figures, results: Results) -> str:
    answers = verdicts.verdicts(figures, results["frameworks"], results["unsteered"]).values()
    return " ".join([f"{name}:", *(answer for answer in answers if answer != verdicts.NOT_MEASURED)])


def _in_brief(methods: Mapping[str, Figures]) -> Iterator[str]:
    names: dict[str, list[str]] = {}
    for name, figures in methods.items():
        names.setdefault(_verdict(name, figures), []).append(name)
    for verdict, own in names.items():
        yield f"Of {verdicts.listed(own)}, each {verdict}." if own[1:] else f"{own[0]} {verdict}."


def _verdict(name: str, figures: Figures) -> str:
    if name in METHODS and not METHODS[name].moves_anchor:
        return verdicts.decision_verdict(figures)
    # A logit bias follows α perfectly, and its verdict alone would flatter it.
    reasons = figures.get("rationale")
    hollow = figures["swing"] >= SMALL_SWING and reasons is not None and not verdicts.reasons_follow(reasons)
    return verdicts.naming_verdict(figures) + ", and the reasoning does not follow" * hollow
