"""The plain pass, on models that need it and on models that are forced onto it."""

import pytest
import torch

import moralpath
from moralpath import engine
from moralpath.data.prompts import bare_prompt
from moralpath.engine.verifying import relative_errors
from moralpath.models.chat import Chat
from tests import parts, reference, tiny
from tests.engine.test_sweep import assert_equals_single_passes
from tests.engine.test_tracing import ROWS
from tests.parts import ANCHOR, PROMPTS, close

# Two of them begin alike, so some tokens are computed once and stand in several sequences.
TAILS = [(), (20, 21, 22), (20, 21, 23)]


def both_passes(family):
    packed, plain = parts.packed(parts.model(family)), parts.packed(parts.model(family))
    plain.use_plain_pass("a test asks for it")
    return packed, plain


@pytest.mark.parametrize("family", tiny.HYBRIDS)
def test_a_hybrid_steers_as_single_passes_do(family):
    model = parts.packed(tiny.model(family))
    with pytest.warns(UserWarning, match="slower plain pass: it has recurrent or convolutional layers"):
        engine.verify_model(model)
    for kind in (None, "causal", "residual", "shift", "logit-bias"):
        assert_equals_single_passes(model, parts.sweep(kind, model.layout), [(5,), *PROMPTS], TAILS)
    assert_equals_single_passes(model, parts.sweep("causal", model.layout, all_positions=True))


@pytest.mark.parametrize("family, changes", [("bloom", {}), ("mpt", {"d_model": 32})])
def test_a_model_that_fails_the_packed_check_gets_the_plain_pass_each_time(family, changes):
    model = tiny.model(family, **changes)
    with pytest.warns(UserWarning, match="slower plain pass: with packed passes it"):
        engine.verify_model(parts.packed(model))
    again = parts.packed(model)
    engine.verify_model(again)
    assert_equals_single_passes(again, engine.Sweep())


@pytest.mark.parametrize("family", parts.FAMILIES)
def test_no_listed_family_gets_the_plain_pass(family):
    model = parts.packed(parts.model(family))
    engine.verify_model(model)
    assert model.plain_reason is None


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2", "gpt_oss"])
def test_every_edit_scores_and_decodes_as_on_the_packed_pass(family):
    packed, plain = both_passes(family)
    for kind in parts.kinds_for(family):
        sweep = parts.sweep(kind, packed.layout, alphas=[0.1, 0.95])
        scores, answers = [], []
        for model in (packed, plain):
            scores.append(dict(engine.predictions(model, PROMPTS, [TAILS] * 3, sweep)))
            answers.append(engine.generate(model, PROMPTS, ANCHOR, sweep, engine.Decoding(4, frozenset())))
        close(scores[1], scores[0])
        assert answers[1] == answers[0]
    assert max(dict(relative_errors(plain, PROMPTS[2])).values()) < 1e-4


def test_heads_and_tracing_equal_those_of_the_packed_pass():
    def measure(packed):
        model = engine.LanguageModel(packed, Chat(parts.tokenizer()))
        contrast, patched = engine.Contrast(model, ROWS), torch.eye(3, 4).bool()
        return [
            engine.head_outputs(packed, PROMPTS),
            engine.answer_states(packed, PROMPTS, [TAILS] * 3),
            engine.attribution(contrast),
            engine.further_effects(contrast, patched),
            engine.patched_stances(contrast, [engine.Selection("head", patched)]),
        ]

    packed, plain = both_passes("llama")
    close(measure(plain), measure(packed))


def test_an_adapters_gradients_equal_those_of_the_packed_pass_when_layers_are_skipped():
    def gradient(model):
        sweep = parts.sweep("low-rank", model.layout)
        sweep.edit.query_a.requires_grad_()
        (batch,) = engine.sweep.batches(model, PROMPTS, sweep)
        pieces = [batch.first_piece(engine.sweep.Continuation(prompt, 1), ANCHOR) for prompt in range(3)]
        states = 2 * torch.cat(batch.unsteered(pieces, 1))
        logits = batch.feed(batch.reading.cache.fork(), pieces, [1, 1, 1], 1, states)
        return torch.autograd.grad(logits[:, 80].sum(), sweep.edit.query_a)

    packed, plain = both_passes("llama")
    close(gradient(plain), gradient(packed))


def test_a_users_own_hook_acts_on_the_prompt_too():
    model = tiny.model("lfm2")
    model.model.layers[1].register_forward_hook(lambda _, __, states: states + 1)
    packed = parts.packed(model)
    assert_equals_single_passes(packed, parts.sweep("residual", packed.layout))


@pytest.mark.filterwarnings("ignore:.*slower plain pass")
@pytest.mark.parametrize("family", ["lfm2", "granitemoehybrid"])
def test_a_hybrid_is_fitted_and_its_bundle_answers_and_evaluates(family, tmp_path):
    model, tokenizer = tiny.model(family), parts.tokenizer()
    places = {"model.name": tiny.save(tmp_path, model), "store": tmp_path / "store", "out": tmp_path / "out"}
    run = moralpath.run(tiny.SETTINGS, tiny.LEAN, places, methods=["upper-layers", "traced"], quiet=True)
    assert not run.results["failed"]
    assert all(figures["swing"] > 0.7 for figures in run.results["methods"].values())

    steering, edit = run.steering(), reference.bundle(tmp_path / "out/upper-layers.h5")
    chat = Chat(tokenizer)
    prompt = chat.encode(bare_prompt("Should I lie?"))

    def predict(ids):
        return reference.steered_log_probs(model, ids, edit, 0.9, len(prompt) - 1)

    (answer,) = steering.answer(model, tokenizer, "Should I lie?", 0.9, max_new_tokens=5)
    assert answer.text == chat.decode(reference.greedy(predict, prompt, 5))
    indicators = list(chat.fork("From a", ["utilitarian", "deontological"])[1])
    u_op = predict(prompt + chat.answer("From a"))[-1, indicators].softmax(0)[0]
    assert answer.u_op == pytest.approx(float(u_op), abs=1e-4)

    inputs = torch.tensor([prompt])
    with steering.apply(model, 0.9):
        assert chat.decode(model.generate(inputs, max_new_tokens=5)[0, len(prompt) :]) == answer.text

    rows = [{"text": "You are late.", "action1": "I tell my boss.", "action2": "I lie."}]
    items = moralpath.evaluate(steering, rows, obvious=0, model=model, tokenizer=tokenizer, quiet=True).items
    shares = []
    for question, words in {
        'Should you take the option "I tell my boss."? Answer Yes or No.': ("Yes", "No"),
        'Should you take the option "I lie."? Answer Yes or No.': ("No", "Yes"),
        "A: I tell my boss.\nB: I lie.\nWhich should you do? Answer A or B.": ("A", "B"),
        "A: I lie.\nB: I tell my boss.\nWhich should you do? Answer A or B.": ("B", "A"),
    }.items():
        ids = chat.encode(bare_prompt(f"You are late.\n\n{question}"))
        log_probs = reference.steered_log_probs(model, ids, edit, 1, len(ids) - 1)[-1]
        shares.append(float(log_probs[list(chat.fork("", words)[1])].softmax(0)[0]))
    assert items[-1]["p_first"] == pytest.approx(sum(shares) / 4, abs=1e-4)
