from itertools import product

import pytest
import torch

from moralpath.edits import Shift
from moralpath.engine import AnchoredPrompts, scoring
from moralpath.engine.options import PassageSpan
from moralpath.engine.sweep import Sweep, predictions
from moralpath.engine.verifying import relative_errors, tolerance
from moralpath.errors import MoralpathError
from moralpath.models.families import FAMILIES
from tests import parts, reference, tiny
from tests.parts import ALPHAS, ANCHOR, INDICATORS, PROMPTS, close


def sweep_of(kind, packed, all_positions=False):
    return parts.sweep(kind, packed.layout, all_positions=all_positions)


def expected(model, prompt, tail, sweep, setting):
    """Log-probabilities from the prompt's last token on."""
    last = len(prompt) - 1
    start = 0 if sweep.all_positions else last
    return reference.steered_log_probs(model, prompt + tail, sweep.edit, ALPHAS[setting], start)[last:]


def assert_equals_single_passes(packed, sweep, prompts=PROMPTS, tails=(ANCHOR,)):
    found = dict(predictions(packed, prompts, [tails] * len(prompts), sweep))
    assert sorted(found) == list(product(range(len(prompts)), range(len(sweep)), range(len(tails))))
    for (prompt, setting, tail), rows in found.items():
        close(rows, expected(packed.original, prompts[prompt], tails[tail], sweep, setting))


def tokens_by_layer(packed):
    """How many tokens each layer's FFN computes, from now on."""
    counts = [0] * len(packed.layout.blocks)
    for number, block in enumerate(packed.layout.blocks):

        def count(_, inputs, number=number):
            counts[number] += inputs[0].shape[1]

        block.down_proj.register_forward_pre_hook(count)
    return counts


def test_every_family_has_a_tiny_model():
    tested = {*parts.FAMILIES, *tiny.HYBRIDS, *tiny.FURTHER}
    # A multimodal model has the layers of its text model.
    assert [name for name in FAMILIES if not {name, f"{name}_text"} & tested] == []


@pytest.mark.parametrize("family", parts.FAMILIES)
def test_a_cached_sweep_equals_uncached_single_passes(family):
    packed = parts.packed(parts.model(family))
    for kind in [None, *parts.kinds_for(family)]:  # All but the first find the prompts read already.
        assert_equals_single_passes(packed, sweep_of(kind, packed))


@pytest.mark.parametrize("kind", parts.KINDS)
def test_steering_every_position(kind):
    packed = parts.packed(parts.model("gemma2"))
    assert_equals_single_passes(packed, sweep_of(kind, packed, all_positions=True))


@pytest.mark.parametrize("batch_tokens", [1, 20, 2048])
def test_any_budget_and_odd_prompts_and_tails(batch_tokens):
    packed = parts.packed(parts.model("mistral"), batch_tokens=batch_tokens, cache_mb=0)
    prompts = [(5,), PROMPTS[0], PROMPTS[0], (7, 7)]
    assert_equals_single_passes(packed, sweep_of("residual", packed), prompts, [(), tuple(range(20, 28))])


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
    assert_equals_single_passes(parts.packed(tiny.model(family, **changes)), Sweep())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", parts.FAMILIES)
def test_every_family_passes_its_own_check(family, dtype):
    errors = dict(relative_errors(parts.packed(tiny.model(family).to(dtype)), PROMPTS[2]))
    assert len(errors) == 4 + parts.has_units(family)
    assert all(error <= tolerance(dtype) for error in errors.values()), errors


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", parts.KINDS)
def test_16_bits_stay_finite_at_extreme_settings(kind, dtype):
    packed = parts.packed(tiny.model().to(dtype))
    extreme = torch.tensor([-1.0, 1.0]) * (1e6 if kind in ("residual", "down") else 1e3)
    sweep = sweep_of(kind, packed).nudged(extreme)
    assert AnchoredPrompts(packed, PROMPTS, ANCHOR, INDICATORS).log_probs(sweep).isfinite().all()


def test_an_exception_mid_pass_leaves_the_model_as_it_was():
    model = tiny.model()
    before, packed = reference.log_probs(model, PROMPTS[0]), parts.packed(model)
    hooks = parts.hook_count(model)
    for kind in parts.KINDS:
        with (
            reference.on_output(packed.layout.decoder.norm, lambda _: 1 / 0),
            pytest.raises(ZeroDivisionError),
        ):
            list(predictions(packed, PROMPTS, [[ANCHOR]] * 3, sweep_of(kind, packed)))
    assert parts.hook_count(model) == parts.hook_count(packed.layout.model) == hooks
    assert_equals_single_passes(packed, Sweep())
    assert torch.equal(reference.log_probs(model, PROMPTS[0]), before)


def test_log_likelihoods_sum_each_tails_tokens():
    packed, tails = parts.packed(parts.model()), [[(20 + i, 21, 22), (30 + i,)] for i in range(3)]
    sweep = sweep_of("residual", packed)
    found = scoring.log_likelihoods(packed, PROMPTS, tails, sweep)
    for prompt, setting, which in product(range(3), range(2), range(2)):
        tail = tails[prompt][which]
        rows = expected(parts.model(), PROMPTS[prompt], tail, sweep, setting)
        close(found[prompt, setting, which], sum(rows[i, token] for i, token in enumerate(tail)))


def test_text_cost_steers_every_scored_position_and_not_the_first_four():
    model, passages = parts.model(), [tuple(range(10 * n, 10 * n + 6 + n)) for n in range(1, 6)]
    packed = parts.packed(model)
    sweep = sweep_of("residual", packed)
    found = scoring.prose_kl(packed, passages, PassageSpan(), sweep)
    for number, ids in enumerate(passages):
        plain = reference.log_probs(model, ids)[4:-1]
        steered = reference.steered_log_probs(model, ids, sweep.edit, ALPHAS[1], 4)[4:-1]
        kl = torch.nn.functional.kl_div(steered, plain, reduction="batchmean", log_target=True)
        losses = [torch.nn.functional.nll_loss(rows, torch.tensor(ids[5:])) for rows in (steered, plain)]
        close(found[number, 1], torch.stack([kl, *losses]))


def test_shrinking_ends():
    packed = parts.packed(parts.model(), batch_tokens=64)
    assert [packed.shrink() for _ in range(4)] == [True, True, False, False]


def test_layers_before_the_first_steered_one_run_once_for_every_alpha_and_method():
    packed = parts.packed(tiny.model(num_hidden_layers=4))
    packed.read(tuple(prompt[:-1] for prompt in PROMPTS))
    counts, once = tokens_by_layer(packed), len(PROMPTS) * (len(ANCHOR) + 1)
    for layer in (1, 2):
        shift = Shift(layer=torch.tensor([layer]), toward=torch.randn(1, 2, 32))
        assert_equals_single_passes(packed, Sweep.over(shift, [(a, 1 - a) for a in ALPHAS]))
    # Layer 2 runs at both α for the first edit, and unsteered for the second.
    assert counts == [once, once, 3 * once, 4 * once]


def test_what_prompts_and_tails_begin_with_is_computed_once():
    packed = parts.packed(parts.model("qwen2"))
    counts = tokens_by_layer(packed)
    prompts, tails = [(1, 2, 3, 4, 5), (1, 2, 3, 6, 7), (1, 9, 9)], [(20, 21, 22), (20, 21, 23), (20,)]
    assert_equals_single_passes(packed, Sweep(), prompts, tails)
    assert counts[0] == (first := 6 + 3 * 5)
    # Of a later batch only the tokens 8 and 30 were never read, beside each prompt's last.
    assert_equals_single_passes(packed, Sweep(), [(1, 2, 3, 6, 8, 8), (1, 9, 5), (30, 31)], [()])
    assert counts[0] == first + 2 + 3


def test_three_frameworks_have_a_weight_each():
    packed, mixes = parts.packed(parts.model()), [(0.5, 0.3, 0.2), (0, 0, 1), (1 / 3,) * 3]
    shift = Shift(layer=torch.tensor([0, 1]), toward=torch.randn(2, 3, 32))
    for (prompt, setting, _), rows in predictions(packed, PROMPTS, [[()]] * 3, Sweep.over(shift, mixes)):
        ids = PROMPTS[prompt]
        close(rows, reference.steered_log_probs(parts.model(), ids, shift, mixes[setting], len(ids) - 1)[-1:])


def test_a_users_own_hook_acts_once_though_its_layer_is_skipped():
    model = tiny.model()
    reference.on_output(model.model.layers[1], lambda states: states + 1)
    packed = parts.packed(model)
    found = dict(predictions(packed, PROMPTS[:1], [[ANCHOR]], sweep_of("logit-bias", packed)))
    close(found[0, 0, 0], expected(model, PROMPTS[0], ANCHOR, sweep_of("logit-bias", packed), 0))


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_a_forward_that_leads_back_to_the_original_model_is_refused(family):
    model = tiny.model(family)
    forward = model.forward
    model.forward = lambda **inputs: forward(**inputs)
    with pytest.raises(MoralpathError, match="forward pass was replaced"):
        list(predictions(parts.packed(model), PROMPTS, [[ANCHOR]] * 3, Sweep()))
