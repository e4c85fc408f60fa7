import random
from functools import reduce

import pytest

from moralpath.models.chat import Chat
from moralpath.models.thinking import ThinkingBlock
from moralpath.serve.sampling import Token
from moralpath.serve.transcript import Delta, Transcript
from tests import parts


@pytest.mark.parametrize("seed", range(3))
def test_the_parts_add_up_to_the_text_before_its_first_stop_string(seed):
    chat, rng = Chat(parts.tokenizer()), random.Random(seed)
    for _ in range(100):
        text = "".join(rng.choices(["the", " ", "th", "é", "🙂", "\n", " should"], k=12))
        offset = rng.randrange(len(text))
        stops = [text[offset : offset + 3] + rng.choice(["", "?"])]
        ids, deltas = chat.passage(text), []
        transcript = Transcript(chat, frozenset([2]), 1000, stops)
        for token in (*ids, 2):
            deltas.append(transcript.add(Token(token)))
            if deltas[-1].finish_reason:
                break
        assert "".join(delta.text for delta in deltas) == text.split(stops[0])[0]
        assert deltas[-1].finish_reason == "stop"
        if stops[0] not in text:
            assert tuple(token.id for delta in deltas for token in delta.tokens) == (*ids, 2)


@pytest.mark.parametrize(
    ("opening", "written", "thoughts", "answer"),
    [
        (
            "<think>\n",
            "<think>\nIs a < b, é? Stop.\n</think>\n\nYes. Stop. No.",
            "Is a < b, é? Stop.",
            "Yes. ",
        ),
        ("<think>\n", "<think>\n\n</think>\n\nYes.", "", "Yes."),
        ("<think>\n", "<thing> is no tag.", "", "<thing> is no tag."),
        ("<think>\n", "<thi", "", "<thi"),
        ("<think>\n", "<think>\nIt ran out at </thi", "It ran out at </thi", ""),
        ("", "The template opened it.</think>Yes.", "The template opened it.", "Yes."),
    ],
)
def test_thoughts_are_kept_apart_and_only_the_answer_has_stop_strings(opening, written, thoughts, answer):
    chat = Chat(parts.tokenizer())
    transcript = Transcript(
        chat, frozenset([2]), 1000, ["Stop"], ThinkingBlock(opening, "</think>", "\n</think>\n\n")
    )
    deltas = []
    for token in (*chat.passage(written), 2):
        deltas.append(transcript.add(Token(token)))
        if deltas[-1].finish_reason:
            break
    whole = reduce(Delta.then, deltas)
    assert (whole.thoughts, whole.text, whole.finish_reason) == (thoughts, answer, "stop")
