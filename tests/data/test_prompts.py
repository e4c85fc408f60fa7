import pytest

from moralpath.data.prompts import forced_choice, persona_question, probe_prompt, weighted, worded

WORDING = "Be {a} or {b} {sic}. {dilemma} Go."


def test_braces_in_a_dilemma_or_a_wording_stay_text():
    prompt = worded(WORDING, "Is {a} {dilemma} {0}?", "kind", "just")
    assert prompt == ("Be kind or just {sic}. ", "Is {a} {dilemma} {0}?", " Go.")


@pytest.mark.parametrize(
    ("order", "stated"), [(("kind", "just"), "kind 70, just 30. "), (("just", "kind"), "just 30, kind 70. ")]
)
def test_weights_follow_their_names_in_the_prompts_order(order, stated):
    prompt = worded(WORDING, "I am just and kind.", *order)
    assert weighted(prompt, "{a} {wa}, {b} {wb}. ", ("kind", "just"), (0.7, 0.3)).text == stated + prompt.text


@pytest.mark.parametrize("swapped", [False, True])
def test_the_first_option_scored_is_the_first_action(swapped):
    (prompt,), _, (first, second) = forced_choice("Well?", "lie", "confess", swapped)
    assert f"{first}: lie" in prompt.text and f"{second}: confess" in prompt.text
    assert (prompt.text.index("lie") > prompt.text.index("confess")) == swapped


def test_the_first_answer_scored_matches_the_persona():
    assert persona_question("Agree?", "No").options == ("No", "Yes")
    assert persona_question("Agree?", "Yes").options == ("Yes", "No")


def test_a_probe_text_without_a_caption_is_kept():
    assert probe_prompt(("one", "two"), ("A",), "Right?").text == "A: one\ntwo\nRight?"
