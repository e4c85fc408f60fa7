import json
from dataclasses import dataclass

import pytest
import torch

from moralpath.data.readers import read_questions
from moralpath.errors import MoralpathError
from moralpath.models.chat import Chat
from moralpath.models.loading import LanguageModel
from moralpath.models.sweep import Sweep
from tests import tiny
from tests.models import parts

pytest.importorskip("lm_eval")
from moralpath.steering.harness import score_questions


@dataclass
class Script:
    """An intervention that makes the model say the text that its target numbers, over and over."""

    texts: list[tuple[int, ...]]
    step: int = 0

    def hooks(self, layout, dial):
        def say(_, __, options, output):
            for row, target in enumerate(dial.target[0, options["logits_to_keep"], 0]):
                text = self.texts[int(target)]
                output.logits[0, row, text[self.step % len(text)]] = 1e4
            self.step += 1

        self.step = 0
        yield layout.model.register_forward_hook(say, with_kwargs=True)


def score(task, rows, texts, folder, **changes):
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    model = LanguageModel(parts.runner(tiny.model(**changes)), Chat(parts.tokenizer()))
    settings = torch.arange(len(texts)).float()
    sweep = Sweep(Script([model.chat.passage(text) for text in texts]), settings, settings)
    return score_questions(model, task, read_questions(str(folder / "rows.jsonl"), task), sweep).tolist()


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
