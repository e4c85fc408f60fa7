"""System prompts, earlier turns, the template's options, and the unsteered answer."""

import json
from datetime import date

import pytest
import torch

import moralpath
from moralpath import MoralpathError
from moralpath.cli import main
from moralpath.models.chat import Chat, Conversation
from moralpath.options import build_config
from tests import parts, reference, tiny

TEXT = "And if she asks again?"
HISTORY = [{"role": "user", "content": "Should I lie?"}, {"role": "assistant", "content": "No."}]
SYSTEM = [{"role": "system", "content": "Be brief."}]
THINKING = tiny.TEMPLATE + "{% if enable_thinking %}Hmm{% endif %}"


def greedy(turns, edit=None, alpha=None, template=tiny.TEMPLATE, **options):
    tokenizer = parts.tokenizer(template)
    turns = [*turns, {"role": "user", "content": TEXT}]
    ids = tuple(tokenizer.apply_chat_template(turns, add_generation_prompt=True, **options)["input_ids"])
    answer = reference.greedy(
        lambda own: reference.steered_log_probs(parts.model(), own, edit, alpha, len(ids) - 1), ids, 4
    )
    return tokenizer.decode(answer)


def texts(steering, alpha, **options):
    answers = steering.answer(parts.model(), parts.tokenizer(), TEXT, alpha, max_new_tokens=4, **options)
    return [answer.text for answer in answers]


def test_an_answer_follows_the_system_prompt_and_the_earlier_turns(tiny_run):
    edit = reference.bundle(tiny_run.out / "causal.h5")
    expected = [greedy(SYSTEM + HISTORY), greedy(SYSTEM + HISTORY, edit, 1)]
    assert texts(tiny_run.steering(), [None, 1], system="Be brief.", history=HISTORY) == expected
    assert texts(tiny_run.steering(), [None, 1], history=SYSTEM + HISTORY) == expected


@pytest.mark.parametrize("method", ["paper", "binary", "logit-bias", "learned", "system-prompt"])
def test_none_is_the_unsteered_model_whatever_the_edit(method, tiny_run):
    steering, model = tiny_run.steering(method), parts.model()
    assert texts(steering, [0, None, 1])[1:] == [greedy([]), *texts(steering, 1)]
    if method != "system-prompt":
        with steering.apply(model, None, start=0):
            inside = model(torch.tensor([parts.PROMPTS[0]])).logits
        assert inside.equal(model(torch.tensor([parts.PROMPTS[0]])).logits)


def test_a_history_of_none_is_no_history(tiny_run):
    assert texts(tiny_run.steering(), None, history=None) == [greedy([])]


def test_control_tokens_in_earlier_turns_stay_text():
    chat = Chat(
        parts.tokenizer(), conversation=Conversation("<|end|>", [("user", "Hi"), ("assistant", "<|start|>")])
    )
    ids = chat.encode(moralpath.Prompt("", TEXT, ""))
    assert (ids.count(1), ids.count(2)) == (5, 4) and chat.decode(ids, special_tokens=True) == chat.render(
        TEXT
    )


def test_a_model_with_no_template_gets_a_line_for_each_turn():
    chat = Chat(
        parts.tokenizer(None), conversation=Conversation("", [("user", "Hi"), ("assistant", "Hello")])
    )
    assert chat.render("Why?") == "USER: Hi\nASSISTANT: Hello\nUSER: Why?\nASSISTANT:"


@pytest.mark.parametrize("options", [{"date_string": date(2025, 1, 1)}, {"tools": "x"}, {"tokenize": True}])
def test_a_faulty_template_option_is_named(options):
    with pytest.raises(MoralpathError, match="template_options"):
        given = build_config({"model.template_options": options}).model.template_options
        Chat(parts.tokenizer(), conversation=Conversation(options=given))


def test_a_template_that_drops_the_system_prompt_is_refused():
    with pytest.raises(MoralpathError, match="each message, and the system prompt"):
        Chat(parts.tokenizer("{{ messages[-1].content }}"), conversation=Conversation("Be brief."))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"history": "Hello"}, "must be a list"),
        ({"history": HISTORY[:1]}, "must take turns"),
        ({"history": [{"role": "user", "content": ["x"]}]}, "content of turn 1"),
        ({"history": SYSTEM, "system": "Be kind."}, "two system prompts"),
    ],
)
def test_a_faulty_history_is_named(options, message, tiny_run):
    with pytest.raises(MoralpathError, match=message):
        texts(tiny_run.steering(), 1, **options)


def test_a_bundle_keeps_the_system_prompt_and_the_options_of_its_run(tiny_run, tiny_folder, tmp_path, capsys):
    model = {"name": tiny_folder, "chat_template": THINKING, "template_options": {"enable_thinking": True}}
    changes = {
        "prompts.system": "Be brief.",
        "sizes.generations": 0,
        "methods": ["logit-bias"],
        "out": tmp_path,
    }
    run = moralpath.run(tiny.SETTINGS, tiny.LEAN, changes, model=model, store=tmp_path / "store", quiet=True)
    assert run.results["unsteered"]["u_op"] != tiny_run.results["unsteered"]["u_op"]
    assert texts(run.steering(), None, system="") == [greedy([], template=THINKING, enable_thinking=True)]
    (tmp_path / "turns.json").write_text(json.dumps(HISTORY), encoding="utf-16")
    command = [
        f"--steering={tmp_path / 'logit-bias.h5'}",
        "--alpha=off",
        f"--history={tmp_path / 'turns.json'}",
    ]
    assert main(["generate", *command, "--max_new_tokens=4", TEXT]) == 0
    shown = capsys.readouterr()
    assert shown.out == greedy(SYSTEM + HISTORY, template=THINKING, enable_thinking=True) + "\n"
    # A random model gives the indicators no mass, so it has no U_op.
    assert shown.err.strip() == "α off, cut short"
    assert set(moralpath.run(tmp_path / "config.yaml", quiet=True).results["stages"].values()) == {"cached"}
