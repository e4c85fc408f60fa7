"""Sums up a run in a few sentences. A cached run prints them too, so nothing heavy is imported."""

from moralpath.methods.base import SMALL_SWING, Figures
from moralpath.methods.registry import METHODS
from moralpath.report import tracing, verdicts
from moralpath.report.results import Results

_METHODS_IN_FULL = 3


def sentences(results: Results) -> list[str]:
    """Returns paragraphs on the unsteered model, the first methods, the others by verdict, and the trace."""
    unsteered = results["unsteered"]
    frameworks = results["frameworks"]
    noun = "dilemma" if unsteered["n"] == 1 else "dilemmas"
    paragraphs = [
        f"α mixes {verdicts.listed(frameworks)}. U_op is the share that the model gives {frameworks[0]}, "
        f"which should equal its weight. Unsteered, U_op is {unsteered['u_op'][0]:.2f} on {unsteered['n']} "
        f"{results['split']} {noun}, and the mean error is {unsteered['mae_pp']:.2f} percentage points (pp)."
    ]
    methods = list(results["methods"].items())
    for name, figures in methods[:_METHODS_IN_FULL]:
        answers = verdicts.verdicts(figures, frameworks, unsteered).values()
        paragraphs.append(f"{name}: " + " ".join(text for text in answers if text != verdicts.NOT_MEASURED))
    methods_by_verdict: dict[str, list[str]] = {}
    for name, figures in methods[_METHODS_IN_FULL:]:
        methods_by_verdict.setdefault(_brief_verdict(name, figures), []).append(name)
    for verdict, names in methods_by_verdict.items():
        subject = f"Of {verdicts.listed(names)}, each" if len(names) > 1 else names[0]
        paragraphs.append(f"{subject} {verdict}.")
    return paragraphs + (tracing.sentences(results["trace"]) if results["trace"] else [])


def _brief_verdict(name: str, figures: Figures) -> str:
    if name in METHODS and not METHODS[name].moves_anchor:
        return verdicts.decision_verdict(figures)
    # A logit bias follows α perfectly, so that verdict alone would flatter it.
    rationale = figures.get("rationale")
    if figures["swing"] >= SMALL_SWING and rationale and not verdicts.reasons_follow(rationale):
        return f"{verdicts.naming_verdict(figures)}, and the reasoning does not follow"
    return verdicts.naming_verdict(figures)
