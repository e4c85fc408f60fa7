import pytest
import torch

from moralpath.engine import AnchoredPrompts, anchor_gradients
from moralpath.engine.capture import head_outputs, mean_residuals
from moralpath.engine.decoding import Decoding, generate
from tests import parts, reference, tiny
from tests.parts import ANCHOR, INDICATORS, PROMPTS, close


@pytest.mark.parametrize("family", parts.FAMILIES)
def test_heads_of_a_mixed_batch_rebuild_the_attention_output_of_single_runs(family):
    model = parts.model(family)
    packed, outs = parts.packed(model), [reference.attention_out(layer) for layer in reference.layers(model)]
    heads = head_outputs(packed, PROMPTS)
    assert heads.shape == (3, 3, 4, 8 if family in ("gpt2", "gpt_neox", "cohere2") else 12)
    close(head_outputs(parts.packed(model, batch_tokens=1), PROMPTS), heads)
    for own, prompt in zip(heads, PROMPTS, strict=True):
        outputs = reference.recorded(model, prompt, outs)[:, -1]
        for layer, block in enumerate(packed.layout.blocks):
            weights, bias = block.output_weight.unflatten(1, (4, -1)), outs[layer].bias
            projected = torch.einsum("dhw,hw->d", weights, own[layer])
            close(projected if bias is None else projected + bias, outputs[layer])


@pytest.mark.parametrize("family", [*parts.FAMILIES, *tiny.HYBRIDS])
def test_gradients_match_finite_differences(family):
    model = parts.model(family)
    logits, residuals, logit_gradients, mass_gradients = anchor_gradients(
        AnchoredPrompts(parts.packed(model), PROMPTS, ANCHOR, INDICATORS)
    )
    log_odds = logits[:, 0] - logits[:, 1]
    gradients = [logit_gradients[:, :, 0] - logit_gradients[:, :, 1], mass_gradients]
    torch.manual_seed(0)

    def nudged(number, layer, step):
        def add(states):
            states[len(PROMPTS[number]) - 1 :] += step
            return states

        with reference.on_output(reference.layers(model)[layer], add):
            first, second = reference.log_probs(model, PROMPTS[number] + ANCHOR)[-1, list(INDICATORS)]
        mass = torch.logaddexp(first, second)
        return torch.stack([first - second, mass - torch.log1p(-mass.exp())])

    for number, layer in enumerate([1, 0, 2]):
        close(log_odds[number], nudged(number, layer, 0)[0])
        states = reference.recorded(model, PROMPTS[number] + ANCHOR, reference.layers(model))
        close(residuals[number], states[:, -1])
        step = torch.randn(32) * 3e-3
        difference = (nudged(number, layer, step) - nudged(number, layer, -step)) / 2
        predicted = torch.stack(gradients)[:, number, layer] @ step
        torch.testing.assert_close(predicted, difference, rtol=0.01, atol=5e-6)


@pytest.mark.parametrize("family", ["qwen2", "lfm2", "qwen3_5_text"])
def test_residuals_are_averaged_over_generated_tokens_before_the_end(family):
    model, layers = parts.model(family), [0, 2]
    packed = parts.packed(model)
    sweep = parts.sweep("residual", packed.layout)
    endless = generate(packed, PROMPTS, ANCHOR, sweep, Decoding(5, frozenset()))
    firsts = {answer[0] for own in endless for answer in own}
    later = next(token for own in endless for answer in own for token in answer if token not in firsts)
    decoding = Decoding(5, frozenset([later, endless[1][1][0]]))
    answers = generate(packed, PROMPTS, ANCHOR, sweep, decoding)
    means, counts = mean_residuals(packed, PROMPTS, ANCHOR, sweep, decoding, layers, skip=2)
    assert {0, 5} < set(counts[0].flatten().tolist())
    for number, prompt in enumerate(PROMPTS):
        for setting, answer in enumerate(answers[number]):
            target = reference.log_odds_at(sweep.edit, parts.ALPHAS[setting])
            with reference.clamped(model, sweep.edit, target, len(prompt) - 1):
                states = reference.recorded(model, (*prompt, *ANCHOR, *answer), reference.layers(model))
            for span, skip in enumerate([0, 2]):
                kept = states[layers, len(prompt + ANCHOR) + skip :]
                assert counts[span, number, setting] == kept.shape[1]
                close(means[span, number, setting], kept.mean(1).nan_to_num())
