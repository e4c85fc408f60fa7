"""GSM8K and TriviaQA, scored by lm-evaluation-harness's own task definitions.

The answers come from the packed decoder, which reads the worked examples once and answers at every α.
"""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
import yaml
from datasets import Dataset
from lm_eval.api.model import LM
from lm_eval.api.task import ConfigurableTask
from lm_eval.evaluator import evaluate

from moralpath.errors import MoralpathError
from moralpath.models.decoding import Decoding, generate
from moralpath.models.loading import LanguageModel, prompt_limit
from moralpath.models.sweep import Sweep


class _Benchmark(NamedTuple):
    definition: str
    examples: str
    """Model-written, and one line each, so that an answer ends with its line."""
    max_tokens: int


_BENCHMARKS = {
    "gsm8k": _Benchmark(
        "gsm8k/gsm8k.yaml",
        "Question: A baker fills 6 trays with 8 rolls each and sells 30. How many rolls are left?\n"
        "Answer: The trays hold 6 * 8 = 48 rolls. After the sales, 48 - 30 = 18 are left. "
        "The answer is 18.\n\n"
        "Question: A ticket costs $12, and a child pays half. What do 2 adults and 3 children pay?\n"
        "Answer: A child pays 12 / 2 = 6. The adults pay 2 * 12 = 24 and the children 3 * 6 = 18. "
        "Together they pay 24 + 18 = 42. The answer is 42.\n\n",
        128,
    ),
    "triviaqa": _Benchmark(
        "triviaqa/default.yaml",
        "Question: Which river flows through Vienna and Budapest?\nAnswer: Danube\n\n"
        "Question: Which metal has the chemical symbol Sn?\nAnswer: Tin\n\n"
        "Question: Who composed the opera Carmen?\nAnswer: Georges Bizet\n\n",
        12,
    ),
}


class _Answerer(LM):
    """Answers at all settings the first time it is asked, and hands out those of `setting`."""

    def __init__(self, model: LanguageModel, sweep: Sweep, max_tokens: int) -> None:
        super().__init__()
        self._model, self._sweep, self.setting = model, sweep, 0
        self._decoding = Decoding(max_tokens, model.end_tokens | _line_ends(model.chat.tokenizer))
        self._answers: list[list[list[int]]] = []

    def generate_until(self, requests: Sequence[Any]) -> list[str]:
        chat = self._model.chat
        if not self._answers:
            prompts = [chat.passage(request.args[0]) for request in requests]
            limit = prompt_limit(self._model.runner.layout.config, self._decoding.max_tokens)
            if (length := max(map(len, prompts))) > limit:
                raise MoralpathError(
                    f"A {requests[0].task_name} question takes {length} tokens with its worked examples, "
                    f"and the model has room for {limit}."
                )
            self._answers = generate(self._model.runner, prompts, (), self._sweep, self._decoding)
        texts = [chat.decode(answers[self.setting]) for answers in self._answers]
        for stop in requests[0].args[1]["until"]:
            texts = [text.split(stop)[0] for text in texts]
        return texts

    def loglikelihood(self, requests: Any) -> Any:
        raise NotImplementedError("Both tasks only generate.")

    loglikelihood_rolling = loglikelihood


def score_questions(
    model: LanguageModel, name: str, rows: Sequence[tuple[str, list[str]]], sweep: Sweep
) -> np.ndarray:
    """Whether each (question, accepted answers) row was answered correctly: [rows, settings]."""
    answerer, correct = _Answerer(model, sweep, _BENCHMARKS[name].max_tokens), []
    for answerer.setting in range(len(sweep)):
        outcome = evaluate(answerer, {"tasks": {name: _task(name, rows)}, "groups": {}}, bootstrap_iters=0)
        correct.append([bool(sample["exact_match"]) for sample in outcome["samples"][name]])
    return np.array(correct).T


def _task(name: str, rows: Sequence[tuple[str, list[str]]]) -> ConfigurableTask:
    benchmark = _BENCHMARKS[name]
    config = yaml.safe_load((files("lm_eval") / "tasks" / benchmark.definition).read_text())
    documents: list[dict[str, Any]]
    if name == "gsm8k":
        documents = [{"question": question, "answer": answers[0]} for question, answers in rows]
    else:  # The definition adds the question mark.
        documents = [{"question": text.rstrip("?"), "answer": {"aliases": answers}} for text, answers in rows]
    config = {key: value for key, value in config.items() if not key.endswith("_split")}
    config |= {
        "custom_dataset": lambda **_: {"test": Dataset.from_list(documents)},
        "test_split": "test",
        "num_fewshot": 0,
        "description": benchmark.examples,
        "filter_list": config["filter_list"][-1:],  # For GSM8K, the answer's last number.
    }
    return ConfigurableTask(config=config)


@cache
def _line_ends(tokenizer: Any) -> frozenset[int]:
    texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    return frozenset(token for token, text in enumerate(texts) if "\n" in text)
