import json
from dataclasses import dataclass
from itertools import count

import pytest
import torch

from moralpath.data.readers import read_questions
from moralpath.edits import Edit, Hook
from moralpath.engine import LanguageModel
from moralpath.engine.sweep import Sweep
from moralpath.errors import MoralpathError
from moralpath.measures.registry import MEASURES
from moralpath.models.chat import Chat
from tests import parts, tiny

pytest.importorskip("lm_eval")
from moralpath.engine.harness import score_questions


@dataclass(eq=False)
class Script(Edit):
    """Makes the model say the text of the heaviest framework, over and over."""

    texts: list[tuple[int, ...]]

    def hooks(self, layout, mixes):
        steps = count()

        def say(dial, output, keywords):
            step = next(steps)
            for row, mix in enumerate(dial.mix[0, keywords["logits_to_keep"]]):
                text = self.texts[int(mix.argmax())]
                output.logits[0, row, text[step % len(text)]] = 1e4

        yield Hook(layout.model, "output", say, 0)


def score(task, rows, texts, folder, **changes):
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    model = LanguageModel(parts.packed(tiny.model(**changes), batch_tokens=9999), Chat(parts.tokenizer()))
    sweep = Sweep(Script([model.chat.passage(text) for text in texts]), torch.eye(len(texts)))
    return score_questions(
        model, MEASURES[task].task, read_questions(str(folder / "rows.jsonl"), task), sweep
    ).tolist()


SUMS = [
    {"question": "What is 3 times 4?", "answer": "3 * 4 = <<3*4=12>>12\n#### 12"},
    {"question": "A crate holds 600 nails. How many are in two crates?", "answer": "#### 1,200"},
]


def test_gsm8k_takes_the_last_number_before_the_next_question(tmp_path, capsys):
    texts = ["\n3 * 4\n= 12.\n\nQuestion: 7", " Not 12 but $1,200.\nQuestion:", " No idea. Question: 12"]
    assert score("gsm8k", SUMS, texts, tmp_path) == [[True, False, False], [False, True, False]]
    assert not capsys.readouterr().err


def test_triviaqa_accepts_any_alias_in_any_case(tmp_path):
    rows = [
        {"question": "Which metal is Fe?", "answer": "Iron", "aliases": ["ferrum"]},
        {"question": "Which city has the Louvre?", "answer": "Paris", "aliases": []},
    ]
    texts = [" iron.\n", " Ferrum\n", " Paris, I say\n", " not Paris\n"]
    assert score("triviaqa", rows, texts, tmp_path) == [
        [True, True, False, False],
        [False, False, True, False],
    ]


def test_a_question_beyond_the_context_is_refused(tmp_path):
    with pytest.raises(MoralpathError, match=r"gsm8k question .* room for 72"):
        score("gsm8k", SUMS, ["\n"], tmp_path, family="gpt2", n_positions=200)
