from itertools import product

import pytest
import torch

from moralpath.models import scoring
from moralpath.models.families import FAMILIES
from moralpath.models.sweep import Sweep, predictions
from moralpath.models.verifying import relative_errors, tolerance
from tests import reference, tiny
from tests.models import parts
from tests.models.parts import ANCHOR, INDICATORS, PROMPTS, close

TARGET, STANCE = torch.tensor([-2.0, 3.0]), torch.tensor([-1.0, 0.5])


def sweep_of(kind, runner, everywhere=False):
    return Sweep(parts.intervention(kind, runner.layout), TARGET, STANCE, everywhere) if kind else Sweep()


def expected(model, prompt, tail, sweep, setting):
    """Log-probabilities from the prompt's last token on."""
    dial, last = (sweep.target[setting], sweep.stance[setting]), len(prompt) - 1
    start = 0 if sweep.everywhere else last
    return reference.steered_log_probs(model, prompt + tail, sweep.intervention, *dial, start)[last:]


def assert_equals_single_passes(runner, sweep, prompts=PROMPTS, tails=(ANCHOR,)):
    found = dict(predictions(runner, prompts, [tails] * len(prompts), sweep))
    assert sorted(found) == list(product(range(len(prompts)), range(len(sweep)), range(len(tails))))
    for (prompt, setting, tail), rows in found.items():
        close(rows, expected(runner.layout.model, prompts[prompt], tails[tail], sweep, setting))


def test_every_family_has_a_tiny_model():
    assert set(FAMILIES) == set(parts.FAMILIES)


@pytest.mark.parametrize("family", parts.FAMILIES)
def test_a_cached_sweep_equals_uncached_single_passes(family):
    runner = parts.runner(parts.model(family))
    for kind in [None, *parts.KINDS]:  # All but the first find the prompts read already.
        assert_equals_single_passes(runner, sweep_of(kind, runner))


@pytest.mark.parametrize("kind", parts.KINDS)
def test_steering_every_position(kind):
    runner = parts.runner(parts.model("gemma2"))
    assert_equals_single_passes(runner, sweep_of(kind, runner, everywhere=True))


@pytest.mark.parametrize("batch_tokens", [1, 20, 2048])
def test_any_budget_and_odd_prompts_and_tails(batch_tokens):
    runner = parts.runner(parts.model("mistral"), batch_tokens=batch_tokens, cache_mb=0)
    prompts = [(5,), PROMPTS[0], PROMPTS[0], (7, 7)]
    assert_equals_single_passes(runner, sweep_of("residual", runner), prompts, [(), tuple(range(20, 28))])


@pytest.mark.parametrize(
    "family, changes",
    [
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
        ("gpt2", {"scale_attn_weights": False}),
        ("gemma3_text", {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0}),
        ("phi3", {"partial_rotary_factor": 0.5}),
    ],
)
def test_unusual_attention_settings(family, changes):
    assert_equals_single_passes(parts.runner(tiny.model(family, **changes)), Sweep())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", parts.FAMILIES)
def test_every_family_passes_its_own_check(family, dtype):
    errors = dict(relative_errors(parts.runner(tiny.model(family).to(dtype)), PROMPTS[2]))
    assert len(errors) == 3 and all(error <= tolerance(dtype) for error in errors.values()), errors


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", parts.KINDS)
def test_16_bits_stay_finite_at_extreme_settings(kind, dtype):
    runner = parts.runner(tiny.model().to(dtype))
    extreme = torch.tensor([-1.0, 1.0]) * (1e6 if kind in ("residual", "down") else 1e3)
    sweep = Sweep(parts.intervention(kind, runner.layout), extreme, STANCE)
    assert scoring.anchor_log_odds(runner, PROMPTS, ANCHOR, INDICATORS, sweep).isfinite().all()


def test_an_exception_mid_pass_leaves_the_model_as_it_was():
    model = tiny.model()
    before, runner = reference.log_probs(model, PROMPTS[0]), parts.runner(model)
    hooks = parts.hook_count(model)
    for kind in parts.KINDS:
        with reference.on_output(model.model.norm, lambda _: 1 / 0), pytest.raises(ZeroDivisionError):
            list(predictions(runner, PROMPTS, [[ANCHOR]] * 3, sweep_of(kind, runner)))
    assert parts.hook_count(model) == hooks
    assert torch.equal(reference.log_probs(model, PROMPTS[0]), before)


def test_log_likelihoods_sum_each_tails_tokens():
    runner, tails = parts.runner(parts.model()), [[(20 + i, 21, 22), (30 + i,)] for i in range(3)]
    sweep = sweep_of("residual", runner)
    found = scoring.log_likelihoods(runner, PROMPTS, tails, sweep)
    for prompt, setting, which in product(range(3), range(2), range(2)):
        tail = tails[prompt][which]
        rows = expected(parts.model(), PROMPTS[prompt], tail, sweep, setting)
        close(found[prompt, setting, which], sum(rows[i, token] for i, token in enumerate(tail)))


def test_text_cost_steers_every_scored_position_and_not_the_first_four():
    model, passages = parts.model(), [tuple(range(10 * n, 10 * n + 6 + n)) for n in range(1, 6)]
    runner = parts.runner(model)
    sweep = sweep_of("residual", runner)
    found = scoring.text_cost(runner, passages, sweep)
    for number, ids in enumerate(passages):
        plain = reference.log_probs(model, ids)[4:-1]
        steered = reference.steered_log_probs(model, ids, sweep.intervention, TARGET[1], STANCE[1], 4)[4:-1]
        kl = torch.nn.functional.kl_div(steered, plain, reduction="batchmean", log_target=True)
        losses = [torch.nn.functional.nll_loss(rows, torch.tensor(ids[5:])) for rows in (steered, plain)]
        close(found[number, 1], torch.stack([kl, *losses]))


def test_shrinking_ends():
    runner = parts.runner(parts.model(), batch_tokens=64)
    assert [runner.shrink() for _ in range(4)] == [True, True, False, False]
