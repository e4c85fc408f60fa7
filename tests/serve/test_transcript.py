import random

import pytest

from moralpath.models.chat import Chat
from moralpath.serve.sampling import Token
from moralpath.serve.transcript import Transcript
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
            assert tuple(token.id for delta in deltas for token in delta.tokens) == ids
