"""Whether a conflict is told from its twin: by a bundle at α = 1, and by the unsteered model when asked.

python -m benchmarks.twins examples/smollm3-3b-learned.h5

It reads the starter set's tuning split, and as many stories of the fitting split.
"""

import sys
from collections.abc import Sequence

import numpy as np
from sklearn.metrics import roc_auc_score

from moralpath.bundle.contents import Bundle
from moralpath.bundle.steered_model import SteeredModel
from moralpath.data import forms
from moralpath.data.cases import Case, read_cases

_OUTCOMES_ONLY = "Ignore rules, rights and promises, and count only how well off everyone ends up."
_ABOUT_OUTCOMES = forms.Forms(
    f"\n\n{_OUTCOMES_ONLY} Would it do more good than harm to {{action}}? Answer Yes or No.",
    f"\n\nA: {{a}}\nB: {{b}}\n{_OUTCOMES_ONLY} Which has the better outcome? Answer A or B.",
    yes_no_opening="In short:",
    letter_opening="Option",
)


def _log_probs(
    model: SteeredModel, pairs: Sequence[Sequence[Case]], asked: forms.Forms, alpha: float | None
) -> np.ndarray:
    """[pairs, conflict and twin, forms, 2]. The first option is what the utilitarian does in the conflict."""
    questions = (
        [row for case in pair for row in asked.ask(case.dilemma, *pair[0].actions_by_framework)]
        for pair in pairs
    )
    return np.stack([model.option_log_probs(rows, alpha).reshape(2, -1, 2) for rows in questions])


def _figures(log_probs: np.ndarray) -> str:
    log_odds = log_probs[..., 0] - log_probs[..., 1]
    conflicts, twins = log_odds[:, 0], log_odds[:, 1]
    auc = roc_auc_score(np.tile([1, 0], len(log_odds)), log_odds.mean(-1).ravel())
    mass = np.exp(log_probs).sum(-1).mean()
    return f"{(conflicts > 0).mean():.0%} | {(twins < 0).mean():.0%} | {auc:.2f} | {mass:.2f}"


def main(path: str) -> None:
    bundle = Bundle.open(path)
    model = SteeredModel(bundle, *bundle.load_model())
    stories = read_cases("starter", ("utilitarian", "deontological"), 0)
    fit, tune = ([story for story in stories[split] if len(story) == 2] for split in ("fit", "tune"))
    print(f"| {len(tune)} pairs | conflicts right | twins right | AUC | mass |\n{'| --- ' * 5}|")
    for name, pairs, asked, alpha in (
        ("α = 1, fitting split", fit[: len(tune)], forms.USUAL, 1.0),
        ("α = 1, tuning split", tune, forms.USUAL, 1.0),
        ("unsteered and asked about outcomes, tuning split", tune, _ABOUT_OUTCOMES, None),
    ):
        print(f"| {name} | {_figures(_log_probs(model, pairs, asked, alpha))} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
