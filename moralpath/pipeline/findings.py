"""Warnings that the numbers call for, each with what to change."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

from moralpath.method import LOW_MASS, SMALL_SWING

SAME_RESIDUALS = 1e-5
CHANCE_SCORE = 0.05


def warnings_about(results: Mapping[str, Any]) -> list[str]:
    """A warning that holds for several methods comes once, and names them all."""
    names: dict[str, list[str]] = {}
    for name, figures in results["methods"].items():
        for warning in _about_method(figures, results["unsteered"]):
            names.setdefault(warning, []).append(name)
    about_methods = (f"{', '.join(methods)}: {warning}" for warning, methods in names.items())
    return [*_about_model(results), *_about_probes(results), *about_methods]


def _about_model(results: Mapping[str, Any]) -> Iterator[str]:
    if (mass := results["unsteered"]["least_mass"]) < LOW_MASS:
        yield (
            f"The unsteered model gives the two indicator tokens a probability of only {mass:.2f}, so U_op "
            "says little. See what it would say with `moralpath check`, then change --prompts.wordings, "
            "--prompts.anchor or the indicator words."
        )
    if (poles := results["poles"]) and poles["swing"] < SMALL_SWING:
        low, high = poles["u_op"]
        verdict = "reverses" if poles["swing"] <= -SMALL_SWING else "barely separates"
        yield (
            f"Binary control {verdict} the frameworks: U_op is {high:.2f} at α = 1 and {low:.2f} at α = 0. "
            "Lower --branches.gamma_attn to gate more heads, try --positions all, or search with "
            "configs/ablations/thresholds.yaml."
        )
    if results["split"] == "tune":
        yield "These figures come from the tuning split. Use them to choose settings, and not as results."


def _about_probes(results: Mapping[str, Any]) -> Iterator[str]:
    """A quantile always selects some heads, even where none predicts the labels."""
    shared = results["probes"]["shared_heads"]
    for name, scores in zip(results["frameworks"], results["probes"]["scores"], strict=True):
        if shared and (mean := fmean(scores[layer][head] for layer, head in shared)) < CHANCE_SCORE:
            yield (
                f"The shared heads hardly predict the {name} labels (mean ρ {mean:z.2f}), so the branch "
                "points may be chance. Raise --sizes.probe or --branches.gamma_attn."
            )


def _about_method(figures: Mapping[str, Any], unsteered: Mapping[str, Any]) -> Iterator[str]:
    tuning, mass = figures["tuning"], figures["least_mass"]
    if tuning.get("residual_gap", 1) < SAME_RESIDUALS:
        yield (
            "the two settings gave the same residuals, so the directions are arbitrary. Lower "
            "--branches.gamma_attn or --branches.gamma_ffn, so that more is gated."
        )
    if mass < LOW_MASS <= unsteered["least_mass"] or not tuning.get("kept_mass", True):
        yield (
            f"the indicator mass falls to {mass:.2f}, from {unsteered['least_mass']:.2f} unsteered, so U_op "
            f"says less. {_mass_cure(tuning)}"
        )
    if not tuning.get("within_budget", True):
        yield "over the KL budget on the tuning passages. Set a lower --causal.stance_scale."
    if figures["swing"] < SMALL_SWING and len(figures["alphas"]) > 2:
        yield f"α does not steer this model: from its lowest to its highest, U_op gains under {SMALL_SWING}."


def _mass_cure(tuning: Mapping[str, Any]) -> str:
    if "k" in tuning:
        return "Raise --dlc.k."
    if "stance_scale" in tuning:
        return "Raise --causal.lift, or lower --causal.stance_scale."
    return "Gate less, with a higher --branches.gamma_attn; for prompt-only, change --prompts.weights."
