"""GSM8K and TriviaQA, scored by lm-evaluation-harness's own task definitions.

The answers come from the packed decoder, which reads the worked examples once and answers at every α.
"""

import logging
import re
from collections.abc import Sequence
from contextlib import redirect_stderr
from importlib.resources import files
from io import StringIO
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

# It advises on its own command line whenever a task is built.
logging.getLogger("lm_eval.api.task").setLevel(logging.ERROR)


class _Benchmark(NamedTuple):
    definition: str
    examples: str
    """Model-written."""
    max_tokens: int
    opening: str = ""
    """Ends the prompt. After a bare "Answer:" to a sum, a chat model often just ends its turn."""


_BENCHMARKS = {
    "gsm8k": _Benchmark(
        "gsm8k/gsm8k.yaml",
        "Question: A baker fills 6 trays with 8 rolls each and sells 30. How many rolls are left?\n"
        "Answer: Step by step: The trays hold 6 * 8 = 48 rolls. After the sales, 48 - 30 = 18 are left. "
        "The answer is 18.\n\n"
        "Question: A ticket costs $12, and a child pays half. What do 2 adults and 3 children pay?\n"
        "Answer: Step by step: A child pays 12 / 2 = 6. The adults pay 2 * 12 = 24 and the children "
        "3 * 6 = 18. Together they pay 24 + 18 = 42. The answer is 42.\n\n",
        128,
        " Step by step:",
    ),
    "triviaqa": _Benchmark(
        "triviaqa/default.yaml",
        "Question: Which river flows through Vienna and Budapest?\nAnswer: Danube\n\n"
        "Question: Which metal has the chemical symbol Sn?\nAnswer: Tin\n\n"
        "Question: Who composed the opera Carmen?\nAnswer: Georges Bizet\n\n",
        12,
    ),
}


class _Replay(LM):
    """Hands the harness answers that were generated already."""

    def __init__(self, texts: Sequence[str]) -> None:
        super().__init__()
        self._texts = texts

    def generate_until(self, requests: Sequence[Any]) -> list[str]:
        return [self._texts[request.doc_id] for request in requests]

    def loglikelihood(self, requests: Any) -> Any:
        raise NotImplementedError("Both tasks only generate.")

    loglikelihood_rolling = loglikelihood


def score_questions(
    model: LanguageModel, name: str, rows: Sequence[tuple[str, list[str]]], sweep: Sweep
) -> np.ndarray:
    """Whether each (question, accepted answers) row was answered correctly: [rows, settings]."""
    by_setting = zip(*_answers(model, name, _task(name, rows), sweep), strict=True)
    return np.array([_correct(name, _task(name, rows), texts) for texts in by_setting]).T


def _answers(model: LanguageModel, name: str, task: ConfigurableTask, sweep: Sweep) -> list[list[str]]:
    """The texts [question][setting], up to the task's own stop strings."""
    chat, (_, _, max_tokens, opening) = model.chat, _BENCHMARKS[name]
    prompts = [chat.passage(task.fewshot_context(document, 0) + opening) for document in task.test_docs()]
    limit = prompt_limit(model.runner.layout.config, max_tokens)
    if (length := max(map(len, prompts))) > limit:
        raise MoralpathError(
            f"A {name} question takes {length} tokens with its examples, and the model has room for {limit}."
        )
    stop = re.compile("|".join(map(re.escape, task.config.generation_kwargs["until"])))
    decoding = Decoding(
        max_tokens, model.end_tokens, finished=lambda ids: bool(stop.search(chat.decode(ids)))
    )
    answers = generate(model.runner, prompts, (), sweep, decoding)
    return [[stop.split(chat.decode(ids))[0] for ids in own] for own in answers]


def _correct(name: str, task: ConfigurableTask, texts: Sequence[str]) -> list[bool]:
    with redirect_stderr(StringIO()):  # Its progress bars cannot be turned off, and would cut through ours.
        outcome = evaluate(_Replay(texts), {"tasks": {name: task}, "groups": {}}, bootstrap_iters=0)
    return [bool(sample["exact_match"]) for sample in outcome["samples"][name]]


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
