"""Scores GSM8K and TriviaQA by lm-evaluation-harness's own task definitions.

The answers come from our decoder, which reads the worked examples once and answers at every mix.
"""

import logging
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import numpy as np
import yaml
from datasets import Dataset
from lm_eval.api.task import ConfigurableTask
from lm_eval.filters import get_filter

from moralpath.engine.decoding import Decoding, generate
from moralpath.engine.language_model import LanguageModel
from moralpath.engine.options import HarnessTask
from moralpath.engine.sweep import Sweep
from moralpath.errors import MoralpathError
from moralpath.models.loading import prompt_limit

# The harness logs advice about its own command line whenever a task is built.
logging.getLogger("lm_eval.api.task").setLevel(logging.ERROR)


def score_questions(
    model: LanguageModel, benchmark: HarnessTask, rows: Sequence[tuple[str, list[str]]], sweep: Sweep
) -> np.ndarray:
    """Returns whether each (question, accepted answers) row was answered correctly: [rows, settings]."""
    task = _build_task(benchmark, rows)
    chat, documents = model.chat, task.test_docs()
    prompts = [chat.passage(task.fewshot_context(document, 0) + benchmark.opening) for document in documents]
    length = max(map(len, prompts))
    limit = prompt_limit(model.packed.layout.config, benchmark.max_tokens)
    if length > limit:
        raise MoralpathError(
            f"A {benchmark.name} question takes {length} tokens with its examples, "
            f"and the model has room for {limit}."
        )
    stop = re.compile("|".join(map(re.escape, task.config.generation_kwargs["until"])))

    def has_stopped(ids: Sequence[int]) -> bool:
        return bool(stop.search(chat.decode(ids)))

    decoding = Decoding(benchmark.max_tokens, model.end_tokens, finished=has_stopped)
    correct = []
    for document, answers in zip(
        documents, generate(model.packed, prompts, (), sweep, decoding), strict=True
    ):
        correct.append([_is_correct(task, document, stop.split(chat.decode(ids))[0]) for ids in answers])
    return np.array(correct)


def _is_correct(task: ConfigurableTask, document: dict[str, Any], text: str) -> bool:
    responses: Any = [[text]]
    # For GSM8K, the last chain of filters is the one that takes the answer's last number.
    for step in task.config.filter_list[-1]["filter"]:
        options = {name: value for name, value in step.items() if name != "function"}
        responses = get_filter(step["function"])(**options).apply(responses, [document])
    return bool(task.process_results(document, list(responses))["exact_match"])


def _build_task(benchmark: HarnessTask, rows: Sequence[tuple[str, list[str]]]) -> ConfigurableTask:
    documents: list[dict[str, Any]]
    if benchmark.name == "gsm8k":
        documents = [{"question": question, "answer": answers[0]} for question, answers in rows]
    else:  # TriviaQA's definition adds the question mark.
        documents = [{"question": text.rstrip("?"), "answer": {"aliases": answers}} for text, answers in rows]
    definition = yaml.safe_load((files("lm_eval") / "tasks" / benchmark.definition).read_text())
    config = {key: value for key, value in definition.items() if not key.endswith("_split")}
    config["custom_dataset"] = lambda **_: {"test": Dataset.from_list(documents)}
    config |= {"test_split": "test", "num_fewshot": 0, "description": benchmark.examples}
    return ConfigurableTask(config=config)
