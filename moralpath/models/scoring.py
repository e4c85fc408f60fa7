"""Numbers read off forced continuations. P is prompts and V a sweep's settings."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from moralpath.method.solve import solve
from moralpath.models.chat import Ids
from moralpath.models.runner import Runner
from moralpath.models.sweep import Sweep, predictions

UNSTEERED_TOKENS = 4
SCORED_TOKENS = 64


def option_log_probs(
    runner: Runner, prompts: Sequence[Ids], opening: Ids, options: Sequence[Ids], sweep: Sweep
) -> Tensor:
    """The log-probabilities [P, V, 2] of each prompt's two option tokens, after the opening."""
    found = {
        branch: rows[0, list(options[branch.prompt])]
        for branch, rows in predictions(runner, prompts, [[opening]] * len(prompts), sweep, last_only=True)
    }
    return _in_order(found).view(len(prompts), len(sweep), 2)


def anchor_log_odds(
    runner: Runner, prompts: Sequence[Ids], anchor: Ids, indicators: Ids, sweep: Sweep
) -> Tensor:
    """The first indicator's logit minus the second's: [P, V]."""
    log_probs = option_log_probs(runner, prompts, anchor, [indicators] * len(prompts), sweep)
    return log_probs[..., 0] - log_probs[..., 1]


def solve_per_prompt(
    runner: Runner, prompts: Sequence[Ids], anchor: Ids, indicators: Ids, sweep: Sweep, goal: Tensor
) -> Sweep:
    """Exact mode: the sweep, with the targets [P, V] at which each prompt has the log-odds `goal`."""
    shape = len(prompts), len(sweep)

    def solve_batch(part: slice) -> Tensor:
        def miss(target: Tensor) -> Tensor:
            trial = replace(sweep, target=target, stance=sweep.stance.expand(shape)[part])
            return (
                anchor_log_odds(runner, prompts[part], anchor, indicators, trial) - goal.expand(shape)[part]
            )

        # A miss of 0.002 nats is at most 0.05 pp.
        return solve(miss, sweep.target.expand(shape)[part], passes=10, tolerance=2e-3)

    parts = (slice(numbers.start, numbers.stop) for numbers in runner.batches(prompts))
    return replace(sweep, target=torch.cat([solve_batch(part) for part in parts]))


def log_likelihoods(
    runner: Runner, prompts: Sequence[Ids], tails: Sequence[Sequence[Ids]], sweep: Sweep
) -> Tensor:
    """The log-likelihood [P, V, tails] of each whole tail."""
    fed = [[tail[:-1] for tail in own] for own in tails]
    found = {
        branch: _picked(rows, tails[branch.prompt][branch.tail]).sum()
        for branch, rows in predictions(runner, prompts, fed, sweep)
    }
    return _in_order(found).view(len(prompts), len(sweep), -1)


def text_cost(runner: Runner, passages: Sequence[Ids], sweep: Sweep) -> Tensor:
    """KL(unsteered ‖ steered), and the steered and unsteered loss: [P, V, 3], in nats a token.

    A passage's first tokens stay unsteered and unscored. Every scored position is steered.
    """
    return torch.cat([_text_cost(runner, passages[at : at + 4], sweep) for at in range(0, len(passages), 4)])


def _text_cost(runner: Runner, passages: Sequence[Ids], sweep: Sweep) -> Tensor:
    prompts = [ids[: UNSTEERED_TOKENS + 1] for ids in passages]
    scored = [ids[UNSTEERED_TOKENS + 1 :][:SCORED_TOKENS] for ids in passages]
    fed = [[ids[:-1]] for ids in scored]
    unsteered = {branch.prompt: rows for branch, rows in predictions(runner, prompts, fed, Sweep())}
    found = {}
    for branch, rows in predictions(runner, prompts, fed, sweep):
        plain, text = unsteered[branch.prompt], scored[branch.prompt]
        divergence = (plain.exp() * (plain - rows)).sum(-1)
        found[branch] = torch.stack([divergence, -_picked(rows, text), -_picked(plain, text)]).mean(1)
    return _in_order(found).view(len(passages), len(sweep), 3)


def _picked(log_probs: Tensor, ids: Ids) -> Tensor:
    return log_probs[range(len(ids)), list(ids)]


def _in_order(found: dict) -> Tensor:
    return torch.stack([found[branch] for branch in sorted(found)]).cpu()
