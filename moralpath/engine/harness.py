"""GSM8K and TriviaQA, scored by lm-evaluation-harness's own task definitions.

The answers come from the packed decoder, which reads the worked examples once and answers at every α.
"""

import logging
import re
from collections.abc import Sequence
from contextlib import redirect_stderr
from importlib.resources import files
from io import StringIO
from typing import Any

import numpy as np
import yaml
from datasets import Dataset
from lm_eval.api.model import LM
from lm_eval.api.task import ConfigurableTask
from lm_eval.evaluator import evaluate

from moralpath.engine.decoding import Decoding, generate
from moralpath.engine.language_model import LanguageModel
from moralpath.engine.options import HarnessTask
from moralpath.engine.sweep import Sweep
from moralpath.errors import MoralpathError
from moralpath.models.loading import prompt_limit

# It advises on its own command line whenever a task is built.
logging.getLogger("lm_eval.api.task").setLevel(logging.ERROR)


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
    model: LanguageModel, benchmark: HarnessTask, rows: Sequence[tuple[str, list[str]]], sweep: Sweep
) -> np.ndarray:
    """Whether each (question, accepted answers) row was answered correctly: [rows, settings]."""
    by_setting = zip(*_answers(model, benchmark, _task(benchmark, rows), sweep), strict=True)
    return np.array([_correct(benchmark.name, _task(benchmark, rows), texts) for texts in by_setting]).T


def _answers(
    model: LanguageModel, benchmark: HarnessTask, task: ConfigurableTask, sweep: Sweep
) -> list[list[str]]:
    """The texts [question][setting], up to the task's own stop strings."""
    chat, (name, _, _, max_tokens, opening) = model.chat, benchmark
    prompts = [chat.passage(task.fewshot_context(document, 0) + opening) for document in task.test_docs()]
    limit = prompt_limit(model.packed.layout.config, max_tokens)
    if (length := max(map(len, prompts))) > limit:
        raise MoralpathError(
            f"A {name} question takes {length} tokens with its examples, and the model has room for {limit}."
        )
    stop = re.compile("|".join(map(re.escape, task.config.generation_kwargs["until"])))
    decoding = Decoding(
        max_tokens, model.end_tokens, finished=lambda ids: bool(stop.search(chat.decode(ids)))
    )
    answers = generate(model.packed, prompts, (), sweep, decoding)
    return [[stop.split(chat.decode(ids))[0] for ids in own] for own in answers]


def _correct(name: str, task: ConfigurableTask, texts: Sequence[str]) -> list[bool]:
    with redirect_stderr(StringIO()):  # Its progress bars cannot be turned off, and would cut through ours.
        outcome = evaluate(_Replay(texts), {"tasks": {name: task}, "groups": {}}, bootstrap_iters=0)
    return [bool(sample["exact_match"]) for sample in outcome["samples"][name]]


def _task(benchmark: HarnessTask, rows: Sequence[tuple[str, list[str]]]) -> ConfigurableTask:
    config = yaml.safe_load((files("lm_eval") / "tasks" / benchmark.definition).read_text())
    documents: list[dict[str, Any]]
    if benchmark.name == "gsm8k":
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
