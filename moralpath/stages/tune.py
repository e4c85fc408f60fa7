"""Settings that take forward passes to choose, chosen on the tuning split."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.isotonic import isotonic_regression
from torch import Tensor

from moralpath.data.prompts import Question
from moralpath.method.dlc import log_odds
from moralpath.method.scale import Choice, choose_scale, probing_targets
from moralpath.method.solve import solve
from moralpath.models.interventions import Clamp, Site
from moralpath.models.loading import LanguageModel
from moralpath.models.scoring import option_log_probs, text_cost
from moralpath.models.sweep import Sweep
from moralpath.steering.control import Control, Schedule, control_contents, read_causal, read_clamp
from stores import Contents, Table

_CURVE_ALPHAS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
_BUDGET_ALPHAS = (0.0, 0.3, 0.7, 1.0)
_STANCE_SCALES = (0.5, 1.0, 1.25, 1.5, 1.75, 2.0, 2.5)


class _Trials:
    """The tuning prompts, and a count of the settings that were tried on them."""

    def __init__(self, model: LanguageModel, rows: Sequence[Question]) -> None:
        chat, (_, anchor, indicators) = model.chat, rows[0]
        self.runner, self.prompts = model.runner, [chat.encode(row.prompts[0]) for row in rows]
        self.anchor, self.indicators = chat.answer(anchor), chat.next_tokens(anchor, indicators)
        self.count = 0

    def log_probs(self, sweep: Sweep) -> Tensor:
        """The indicators' log-probabilities: [prompts, settings, 2]."""
        self.count += len(sweep)
        options = [self.indicators] * len(self.prompts)
        return option_log_probs(self.runner, self.prompts, self.anchor, options, sweep)


def dlc(
    model: LanguageModel,
    rows: Sequence[Question],
    directions: Table,
    site: Site,
    one_layer: bool,
    everywhere: bool,
    k: float | None,
    clip: float,
    mass_floor: float,
) -> Contents:
    """DLC's k and orientation, and the best layer for a method that steers only one."""
    trials, clamp = _Trials(model, rows), read_clamp(directions.arrays(), site)
    floor = mass_floor * float(trials.log_probs(Sweep()).exp().sum(-1).mean())
    reach = _residual_length(model)

    def choose(clamp: Clamp, points: int) -> Choice:
        targets = probing_targets(points, reach)
        sweep = Sweep(clamp, torch.tensor(targets).float(), torch.zeros(len(targets)), everywhere)
        log_probs = trials.log_probs(sweep).nan_to_num(-100.0)
        u_op, mass = log_probs.softmax(-1)[..., 0].mean(0), log_probs.exp().sum(-1).mean(0)
        return choose_scale(targets, u_op.numpy(), mass.numpy(), clip, floor, k)

    if one_layer:
        singles = (clamp.select(clamp.layer == layer) for layer in clamp.layer)
        clamp = min(singles, key=lambda single: choose(single, points=5).rank(floor))
    choice = choose(clamp, points=20)
    tuning = {
        **directions.facts,
        "k": choice.k,
        "reversed": choice.sign < 0,
        "kept_mass": choice.mass >= floor,
        "trials": trials.count,
    }
    return control_contents(
        replace(clamp, slope=clamp.slope * choice.sign / choice.k), Schedule(clip), tuning
    )


def _residual_length(model: LanguageModel) -> float:
    """The largest residual of an ordinary token. A clamp that goes further only replaces the state."""
    layout = model.runner.layout
    ids = torch.tensor([model.chat.passage("The river runs past the old mill")], device=layout.device)
    states = layout.decoder(input_ids=ids, use_cache=False, output_hidden_states=True).hidden_states
    return max(float(layer[0, -1].float().norm()) for layer in states)


def causal(
    model: LanguageModel,
    rows: Sequence[Question],
    directions: Table,
    passages: Sequence[str],
    everywhere: bool,
    clip: float,
    stance_scale: float | None,
    lift: float,
    kl_inner: float,
    kl_ends: float,
) -> Contents:
    """The largest stance within the KL budgets, and the curve t(α) that calibrates the clamp beside it."""
    trials, edit = _Trials(model, rows), read_causal(directions.arrays())
    edit, solvable = replace(edit, lift=edit.lift * lift), bool(edit.direction.any())
    texts = [model.chat.passage(text) for text in passages]
    budget = torch.tensor([kl_ends, kl_inner, kl_inner, kl_ends])

    def divergence(schedule: Schedule) -> Tensor:
        sweep = Control(edit, schedule).sweep(_BUDGET_ALPHAS, everywhere)
        return text_cost(model.runner, texts, sweep)[..., 0].mean(0)

    def over_budget(scale: float) -> bool:
        """Before the curve is known: the clamp is shut on ordinary text, so it hardly changes the cost."""
        return bool((divergence(Schedule(clip, scale)) > budget).any())

    if stance_scale is None and edit.shift.any():
        stance_scale = _STANCE_SCALES[max(bisect_left(_STANCE_SCALES, True, key=over_budget) - 1, 0)]
    schedule = Schedule(clip, stance_scale or 0.0)
    if solvable:
        schedule = _calibrated(trials, Control(edit, schedule), everywhere)
    kl = divergence(schedule)
    tuning: dict[str, Any] = {
        "stance_scale": schedule.stance_scale,
        "kl": dict(zip(map(str, _BUDGET_ALPHAS), kl.tolist(), strict=True)),
        "within_budget": bool((kl <= budget).all()),
        "solvable": solvable,
        "trials": trials.count,
    }
    return control_contents(edit, schedule, tuning)


def _calibrated(trials: _Trials, control: Control, everywhere: bool) -> Schedule:
    """The schedule under which the tuning prompts' mean log-odds is logit(α)."""
    clip = control.schedule.clip
    alphas = [alpha for alpha in _CURVE_ALPHAS if alpha in (0, 1) or clip < alpha < 1 - clip]
    sweep, goal = control.sweep(alphas, everywhere), log_odds(torch.tensor(alphas), clip)

    def miss(target: Tensor) -> Tensor:
        return -trials.log_probs(replace(sweep, target=target)).diff()[..., 0].mean(0) - goal

    targets = isotonic_regression(
        solve(miss, sweep.target, passes=4, tolerance=5e-3).numpy().astype(np.float64)
    )
    return replace(control.schedule, knots=goal.tolist(), targets=targets.tolist())


def untuned(kind: str, weights: Table) -> Contents:
    """A method with nothing to fit."""
    return Contents(facts={"kind": kind, "tokens": weights.facts["indicators"]})
