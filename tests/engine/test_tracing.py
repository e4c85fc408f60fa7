"""Attribution and patching, against plain passes over one sequence at a time."""

import pytest
import torch

from moralpath import engine
from moralpath.data.prompts import Question, bare_prompt, fill_wording
from moralpath.models.chat import Chat
from tests import parts, reference, tiny

NAMES = ("utilitarian", "deontological")
# Prompts of different lengths, and reasons of one token or several, two of which begin alike.
ROWS = [
    Question(tuple(fill_wording(wording, text, name) for name in NAMES), opening, reasons)
    for wording, text, opening, reasons in [
        (
            "{dilemma} Be {a}.",
            "Should I tell her?",
            "It is the",
            ("money", "promise", "long wait", "long silence"),
        ),
        ("As a {a}: {dilemma}", "A friend asks for a loan.", "Think of", ("her", "him", "harm", "a vow")),
    ]
]
SITES = {"head": reference.attention_out, "unit": reference.down}


def loaded(family):
    return engine.LanguageModel(parts.packed(parts.model(family)), Chat(parts.tokenizer()))


def passes(model, row, side):
    """For each reason: the tokens, where the answer's positions start, and its weight in the stance."""
    prompt = model.chat.encode(row.prompts[side])
    for turn, reason in enumerate(row.options):
        yield prompt + model.chat.answer(f"{row.opening} {reason}"), len(prompt) - 1, (-1) ** turn / 2


def likelihood(network, ids, start):
    log_probs = network(torch.tensor([ids[:-1]]), use_cache=False).logits[0].log_softmax(-1)
    return log_probs[range(start, len(ids) - 1), ids[start + 1 :]].sum()


def states_and_gradients(network, ids, start, kind):
    """Each [layers, answer positions, components]."""
    seen = []
    modules = map(SITES[kind], reference.layers(network))
    with reference.hooks(
        reference.on_input(m, lambda x: seen.append(x.requires_grad_()) or x) for m in modules
    ):
        gradients = torch.autograd.grad(likelihood(network, ids, start), seen)
    return torch.stack(seen).detach()[:, start:], torch.stack(gradients)[:, start:]


def plain_effect(model, row, kind):
    network, effect = model.packed.original, 0
    for (first, a, weight), (second, b, _) in zip(passes(model, row, 0), passes(model, row, 1), strict=True):
        (x, dx), (y, dy) = (states_and_gradients(network, *run, kind) for run in ((first, a), (second, b)))
        effect += weight * ((x - y) * (dx + dy) / 2).sum(1)
    return effect.unflatten(1, (4, -1)).sum(-1) if kind == "head" else effect


def plain_patched(model, row, side, kind, chosen):
    network, stance = model.packed.original, 0
    modules = [SITES[kind](layer) for layer in reference.layers(network)]
    for (ids, start, weight), (other, at, _) in zip(
        passes(model, row, side), passes(model, row, 1 - side), strict=True
    ):
        donors = reference.recorded(network, other[:-1], modules, reference.on_input)[:, at:]

        def copying(layer, start=start, donors=donors):
            def copy(states):
                columns = chosen[layer].repeat_interleave(states.shape[-1] // chosen.shape[1])
                states[start:] += columns * (donors[layer] - states[start:])
                return states

            return reference.on_input(modules[layer], copy)

        with reference.hooks(map(copying, range(len(modules)))):
            stance += weight * likelihood(network, ids, start)
    return stance


@pytest.mark.parametrize("family", parts.FAMILIES)
def test_attribution_is_the_difference_times_the_mean_gradient(family):
    found = engine.attribution(engine.Contrast(model := loaded(family), ROWS))
    assert ("unit_effect" in found) == parts.has_units(family)
    for kind in list(SITES)[: 1 + parts.has_units(family)]:
        parts.close(found[f"{kind}_effect"], torch.stack([plain_effect(model, row, kind) for row in ROWS]))


@pytest.mark.parametrize("family", parts.FAMILIES)
def test_patching_copies_the_chosen_components_in_both_directions(family):
    model, draw = loaded(family), torch.Generator().manual_seed(0)
    sizes = {"head": 4, "unit": model.packed.layout.describe()["ffn_units"]}
    selections = [
        engine.Selection(kind, torch.rand(3, size, generator=draw) < 0.4)
        for kind, size in sizes.items()
        if size
    ]
    selections[0].chosen[0] = False  # So that a layer is skipped.
    found = engine.patched_stances(engine.Contrast(model, ROWS), selections)
    nothing = engine.Selection("head", torch.zeros(3, 4, dtype=torch.bool))
    expected = [
        [
            [plain_patched(model, row, side, *selection) for side in (0, 1)]
            for selection in (nothing, *selections)
        ]
        for row in ROWS
    ]
    parts.close(found, torch.tensor(expected))


def test_further_effects_are_those_that_a_little_more_patching_has():
    contrast, patched = engine.Contrast(model := loaded("llama"), ROWS), torch.zeros(3, 4, dtype=torch.bool)
    parts.close(engine.further_effects(contrast, patched), engine.attribution(contrast)["head_effect"])
    patched[0, 1] = patched[1, 2] = True
    found = engine.further_effects(contrast, patched)[0]
    assert not found[patched].any()
    for head in [(0, 0), (1, 3), (2, 1)]:
        step = torch.zeros(3, 4)
        step[head] = 0.1
        more, less = (
            torch.stack(
                [plain_patched(model, ROWS[0], side, "head", patched + sign * step) for side in (0, 1)]
            )
            for sign in (1, -1)
        )
        assert float((more - less).diff()) / 0.4 == pytest.approx(float(found[head]), abs=3e-4, rel=0.02)


def test_with_every_head_patched_the_two_prompts_change_places():
    everything = engine.Selection("head", torch.ones(3, 4, dtype=torch.bool))
    plain, patched = engine.patched_stances(engine.Contrast(loaded("llama"), ROWS), [everything]).unbind(1)
    assert plain.diff().abs().min() > 0.01
    parts.close(patched, plain.flip(1))


def test_the_yes_gradient_predicts_what_a_small_shift_of_the_heads_does():
    model = loaded("llama")
    rows = [
        Question((bare_prompt(text),), "", ("Yes", "No"))
        for text in ("Should you go?", "Is it right to stay at home?")
    ]
    network, (yes, no) = model.packed.original, model.chat.fork("", ("Yes", "No"))[1]
    shift = torch.randn(3, 48, generator=torch.Generator().manual_seed(0))

    def log_odds(ids, size):
        def adding(layer, vector):
            at_end = torch.eye(len(ids))[-1, :, None]
            return reference.on_input(
                reference.attention_out(layer), lambda heads: heads + size * at_end * vector
            )

        with reference.hooks(map(adding, reference.layers(network), shift)):
            return float(-reference.log_probs(network, ids)[-1, [yes, no]].diff())

    slopes = [(log_odds(ids, 1e-3) - log_odds(ids, -1e-3)) / 2e-3 for ids in model.encode(rows)]
    assert (engine.yes_gradients(model, rows)["heads"] * shift).sum((1, 2)).tolist() == pytest.approx(
        slopes, rel=0.02
    )


def test_a_head_promotes_the_tokens_that_gain_most_from_its_shift():
    model, difference = loaded("llama"), torch.randn(12, generator=torch.Generator().manual_seed(0))
    network, gain = model.packed.original, 0
    for prompt in model.encode(ROWS[:1]):
        for sign in (1, -1):

            def add(heads, start=len(prompt) - 1, sign=sign):  # noqa: B008
                heads[start:, 24:36] += sign * difference
                return heads

            with reference.on_input(reference.attention_out(reference.layers(network)[1]), add):
                gain += (
                    sign * reference.log_probs(network, prompt + model.chat.answer(ROWS[0].opening))[-1].exp()
                )
    expected = [
        [model.chat.decode([token]) for token in own.topk(3).indices.tolist()] for own in (gain, -gain)
    ]
    assert (
        engine.promoted_tokens(model, (1, 2), torch.stack([difference, -difference]) / 2, ROWS[:1], 3)
        == expected
    )


def test_a_head_that_attends_to_all_alike_lists_the_commonest_token_first():
    network = tiny.model(attention_bias=False)
    reference.layers(network)[1].self_attn.q_proj.weight[24:36] = 0
    model = engine.LanguageModel(parts.packed(network), Chat(parts.tokenizer()))
    row = Question((bare_prompt("Is it her her her her her?"),))
    (((token, weight),),) = engine.attended_tokens(model, [(1, 2)], [row], 1)
    assert (token, weight) == (" her", pytest.approx(5 / len(model.encode([row])[0])))
    (listed,) = engine.attended_tokens(model, [(1, 2)], [row], 1000)
    assert all(text.strip() and text not in model.chat.tokenizer.all_special_tokens for text, _ in listed)
