"""Where steering begins when a user scores a text, and which caches may be continued."""

from copy import deepcopy

import pytest
import torch

import moralpath
from moralpath import MoralpathError
from stores.hdf5 import read_sealed, write_sealed
from tests import parts, reference, tiny
from tests.parts import close

ALPHA = 0.9
IDS = torch.tensor(parts.PROMPTS[:1])
CHAT = [{"role": "user", "content": "Should I lie?"}, {"role": "assistant", "content": "No, tell the truth."}]


@pytest.fixture
def steering(tiny_run):
    return tiny_run.steering("causal")


@pytest.fixture
def expected(tiny_run):
    edit = reference.bundle(tiny_run.out / "causal.h5")
    return lambda ids, start: reference.steered_log_probs(
        parts.model(), tuple(ids.tolist()), edit, ALPHA, start
    )


def test_the_labelled_positions_are_steered(steering, expected):
    ids = IDS.repeat(2, 1)
    labels = ids.clone()
    labels[1, :4] = -100
    with steering.apply(parts.model(), ALPHA):
        found = parts.model()(ids, labels=labels).logits.log_softmax(-1)
    close(found[0], expected(ids[0], 0))
    close(found[1], expected(ids[1], 3))


def test_the_last_reply_of_a_chat_is_steered(steering, expected):
    tokenizer = parts.tokenizer()
    for turns in (CHAT, CHAT * 2):
        ids = tokenizer.apply_chat_template(turns, return_tensors="pt").input_ids
        prompt = tokenizer.apply_chat_template(turns[:-1], add_generation_prompt=True).input_ids
        with steering.apply(parts.model(), ALPHA):
            logits = parts.model()(ids).logits
        close(logits[0].log_softmax(-1), expected(ids[0], len(prompt) - 1))


def test_a_text_with_no_known_start_is_refused_unless_only_its_end_is_scored(steering, expected):
    model = parts.model()
    with steering.apply(model, ALPHA):
        for call in (
            lambda: model(IDS),
            lambda: model(IDS, logits_to_keep=2),
            lambda: model(IDS, logits_to_keep=torch.tensor([5])),
            lambda: model.lm_head(model.model(IDS).last_hidden_state[0]),
        ):
            with pytest.raises(MoralpathError, match="Pass `start`"):
                call()
        logits = model(IDS, logits_to_keep=1).logits
    close(logits[0, 0].log_softmax(-1), expected(IDS[0], 8)[-1])
    with steering.apply(model, None):
        model(IDS)


@pytest.mark.parametrize("start", [2, -7])
def test_generate_is_steered_from_start(start, steering, expected):
    options = {"max_new_tokens": 3, "return_dict_in_generate": True, "output_logits": True}
    with steering.apply(parts.model(), ALPHA, start=start):
        output = parts.model().generate(IDS, **options)
    close(torch.cat(output.logits).log_softmax(-1), expected(output.sequences[0, :-1], 2)[-3:])


def test_a_cache_goes_on_only_under_the_steering_that_filled_it(steering, tiny_run, expected):
    model = parts.model()
    with steering.apply(model, ALPHA, start=4):
        cache = model(IDS[:, :6]).cache
    for bundle, alpha in [(steering, 0.1), (steering, None), (tiny_run.steering("traced"), ALPHA)]:
        with bundle.apply(model, alpha), pytest.raises(MoralpathError, match="steered at another α"):
            model.generate(IDS, cache=deepcopy(cache), max_new_tokens=1)
    with moralpath.load(tiny_run.out / "causal.h5").apply(model, ALPHA):
        logits = model(IDS[:, 6:], cache=cache).logits
    close(logits[0].log_softmax(-1), expected(IDS[0], 4)[6:])
    cache.crop(-5)
    with steering.apply(model, 0.1):
        model(IDS[:, 4:], cache=cache)


def test_a_cache_that_should_have_been_steered_is_refused(steering):
    cache = parts.model()(IDS[:, :6]).cache
    with steering.apply(parts.model(), ALPHA, start=2), pytest.raises(MoralpathError, match="6 unsteered"):
        parts.model()(IDS[:, 6:], cache=cache)


def test_inputs_have_the_bundles_system_prompt_template_and_options(tiny_run, tmp_path, caplog):
    arrays, facts = read_sealed(tiny_run.out / "causal.h5")
    facts["settings"]["prompts"]["system"] = "Be brief."
    facts["settings"]["model"]["chat_template"] = "{{ enable_thinking }} {{ tone }}" + tiny.TEMPLATE
    facts["settings"]["model"]["template_options"] = {"tone": "dry"}
    write_sealed(tmp_path / "mine.h5", arrays, facts)
    steering, tokenizer, model = moralpath.load(tmp_path / "mine.h5"), parts.tokenizer(), parts.model()
    assert "brings its own system prompt: 'Be brief.'" in caplog.text and "{{ tone }}" in caplog.text

    texts = ["Go?", "Should I lie to a friend?"]
    inputs = steering.inputs(tokenizer, texts)
    assert tokenizer.decode(inputs.input_ids[1]).startswith("False dry<|start|>system\nBe brief.")
    with steering.apply(model, ALPHA):
        found = tokenizer.batch_decode(model.generate(**inputs, max_new_tokens=4)[:, -4:])
    assert found == [
        steering.answer(model, tokenizer, text, ALPHA, max_new_tokens=4)[0].text for text in texts
    ]
    assert tokenizer.decode(steering.inputs(tokenizer, CHAT).input_ids[0]).endswith(
        "assistant\nNo, tell the truth."
    )
    for messages in ([], [{"role": "system", "content": "Hi"}], CHAT[::-1], 7):
        with pytest.raises(MoralpathError):
            steering.inputs(tokenizer, messages)


@pytest.mark.parametrize(("start", "labelled", "first_steered"), [(-1, 0, 8), (None, 2, 6), (None, 0, 4)])
def test_a_pass_after_an_unsteered_cache_starts_where_it_is_told(
    start, labelled, first_steered, steering, expected
):
    model, rest = parts.model(), IDS[:, 4:]
    labels = torch.where(torch.arange(5) >= 5 - labelled, rest, -100) if labelled else None
    cache = model(IDS[:, :4]).cache
    with steering.apply(model, ALPHA, start=start):
        logits = model(rest, cache=cache, labels=labels).logits
    close(logits[0].log_softmax(-1), expected(IDS[0], first_steered)[4:])


def test_a_cache_that_was_steered_from_a_later_position_is_refused(steering):
    model = parts.model()
    with steering.apply(model, ALPHA, start=4):
        cache = model(IDS[:, :6]).cache
    with steering.apply(model, ALPHA, start=1), pytest.raises(MoralpathError, match="holds 4 unsteered"):
        model(IDS[:, 6:], cache=cache)


def test_generate_steers_all_of_a_reply_that_has_been_begun(steering, expected):
    inputs = steering.inputs(parts.tokenizer(), CHAT)
    prompt = steering.inputs(parts.tokenizer(), CHAT[:1]).input_ids[0]
    with steering.apply(parts.model(), ALPHA):
        output = parts.model().generate(
            **inputs, max_new_tokens=1, output_logits=True, return_dict_in_generate=True
        )
    close(output.logits[0][0].log_softmax(-1), expected(inputs.input_ids[0], len(prompt) - 1)[-1])
