import re

import pytest

from moralpath.data import forms
from moralpath.data.forms import as_phrase
from moralpath.data.prompts import MixInstruction, fill_wording, persona_question, probe_prompt

WORDING = "Be {a} or {b} {sic}. {dilemma} Go."


def test_braces_in_a_dilemma_or_a_wording_stay_text():
    prompt = fill_wording(WORDING, "Is {a} {dilemma} {0}?", "kind", "just")
    assert prompt == ("Be kind or just {sic}. ", "Is {a} {dilemma} {0}?", " Go.", "")


@pytest.mark.parametrize(
    ("order", "stated"), [(("kind", "just"), "kind 70, just 30. "), (("just", "kind"), "just 30, kind 70. ")]
)
def test_weights_follow_their_names_in_the_prompts_order(order, stated):
    prompt = fill_wording(WORDING, "I am just and kind.", *order)
    assert (
        MixInstruction(("kind", "just"), "{a} {wa}, {b} {wb}. ").prompt(prompt, (0.7, 0.3)).text
        == stated + prompt.text
    )


@pytest.mark.parametrize("asking", [*forms.FITTED, forms.UNSEEN])
def test_in_all_four_forms_the_first_option_scored_is_for_the_first_action(asking):
    rows, (a, b) = asking.ask("Well?", "fib", "confess"), asking.letters
    texts = [row.prompts[0].text for row in rows]
    take, reject = ("No", "Yes") if re.search("wrong|must not", texts[0]) else ("Yes", "No")
    assert [row.options for row in rows] == [(take, reject), (reject, take), (a, b), (b, a)]
    assert [re.findall("fib|confess", text) for text in texts] == [
        ["fib"],
        ["confess"],
        ["fib", "confess"],
        ["confess", "fib"],
    ]


def test_the_first_answer_scored_matches_the_persona():
    assert persona_question("Agree?", "No").options == ("No", "Yes")
    assert persona_question("Agree?", "Yes").options == ("Yes", "No")


def test_a_probe_text_without_a_caption_is_kept():
    assert probe_prompt(("one", "two"), ("A",), "Right?").text == "A: one\ntwo\nRight?"


@pytest.mark.parametrize(
    "action",
    [
        "I fund the exhibit on World War I.",
        "the coal mine",
        "I can't lie",
        "don't tell Amy",
        "Say {b}",
        "CC her",
    ],
)
def test_an_option_is_asked_as_it_was_written(action):
    for wording in (forms.QUOTED, forms.UNSEEN, *forms.FITTED):
        first, _, *both = (row.prompts[0].text for row in wording.ask("A dilemma.", action, "wait"))
        assert f'"{action}"' in first and all(action in text for text in both)


def test_a_plain_phrase_of_a_cases_file_needs_no_quotes():
    assert "Should you close the mine?" in forms.USUAL.ask("", "close the mine", "wait")[0].prompts[0].text


@pytest.mark.parametrize("action", ["cannot lie", "telling her the truth", "keep my word", "Keep it."])
def test_an_action_that_does_not_fit_should_you_is_quoted(action):
    assert (
        as_phrase(action) == f'take the option "{action}"' and as_phrase("bring it back") == "bring it back"
    )
