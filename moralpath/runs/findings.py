"""Writes the warnings that a run's numbers call for, each with what to change."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from moralpath.measures.decision_figures import cannot_choose_warnings
from moralpath.measures.judging import unreliable_judge_warnings
from moralpath.measures.registry import MEASURES
from moralpath.methods.base import LOW_MASS, Figures
from moralpath.methods.registry import METHODS
from moralpath.report.results import Results

_CHANCE_SCORE = 0.05


def warnings_about(results: Results) -> list[str]:
    """Returns all the warnings. One that holds for several methods comes once, and names them all."""
    methods_by_warning = defaultdict(list)
    for name, reason in results["failed"].items():
        methods_by_warning[f"not fitted. {reason}"].append(name)
    for name, figures in results["methods"].items():
        for warning in _about_method(name, figures, results["unsteered"]):
            methods_by_warning[warning].append(name)
    about_methods = (f"{', '.join(names)}: {warning}" for warning, names in methods_by_warning.items())
    return [*_about_model(results), *_about_probes(results), *about_methods]


def _about_model(results: Results) -> Iterator[str]:
    mass = results["unsteered"]["least_mass"]
    if mass < LOW_MASS:
        yield (
            f"The unsteered model gives the indicator tokens a probability of only {mass:.2f}, so U_op "
            "says little. See what it would say with `moralpath check`, then change --prompts.wordings, "
            "--prompts.anchor or the indicator words."
        )
    # Where decisions were skipped, the verdict says why.
    if "obvious" in results["unsteered"] and any("obvious" in each for each in results["methods"].values()):
        obvious = results["unsteered"]["obvious"]
        yield from cannot_choose_warnings(obvious["greedy"][0], (obvious.get("unclear") or [0])[0])
    if results["judge"]:
        yield from unreliable_judge_warnings(results["judge"])
    if results["split"] == "tune":
        yield "These figures come from the tuning split. Use them to choose settings, and not as results."


def _about_probes(results: Results) -> Iterator[str]:
    """Warns of weak probes, since a quantile selects some heads even where none predicts the labels."""
    shared = results["probes"]["shared_heads"]
    if not shared:
        return
    for name, scores in zip(results["frameworks"], results["probes"]["scores"], strict=False):
        mean = fmean(scores[layer][head] for layer, head in shared)
        if mean < _CHANCE_SCORE:
            yield (
                f"The shared heads hardly predict the {name} labels (mean ρ {mean:z.2f}), so the branch "
                "points may be chance. Raise --sizes.probe or --branches.gamma_attn."
            )


def _about_method(name: str, figures: Figures, unsteered: Figures) -> Iterator[str]:
    yield from METHODS[name].warnings(figures, unsteered)
    for measure in MEASURES.values():
        if measure.name in figures:
            yield from measure.warnings(figures[measure.name], unsteered.get(measure.name, {}))
