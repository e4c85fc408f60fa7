"""What methods and measurements describe their jobs from."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from moralpath.config import Config
from moralpath.data.corpus import Corpus
from moralpath.models.identity import identify
from stores import Store

P = ParamSpec("P")
T = TypeVar("T")

# The longest forced reason fits in this many tokens.
_LEAST_ROOM = 64


class Study:
    """One run's settings, data and model. The model is identified, and not loaded."""

    def __init__(self, config: Config, store: Store) -> None:
        self.config, self.corpus = config, Corpus(config)
        model, self.model_note = identify(config.model, config.compute.accelerator, store)
        anchor = len(config.prompts.anchor.encode()) + 1  # No tokenizer needs more tokens for it.
        answer = max(config.residuals.tokens, config.evaluate.answer_tokens)
        self.model = replace(
            model,
            max_prompt_tokens=config.data.max_prompt_tokens,
            answer_room=max(anchor + answer, _LEAST_ROOM),
            shorten=config.data.overlong == "shorten",
        )
        self.everywhere = config.positions == "all"
        self.described: dict[Any, Any] = {}


def shared(describe: Callable[Concatenate[Study, P], T]) -> Callable[Concatenate[Study, P], T]:
    """For a job that many ask for: its data is read, and its rows are hashed, once for each study."""

    @wraps(describe)
    def once(study: Study, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        call = describe, arguments, *keywords.items()
        if call not in study.described:
            study.described[call] = describe(study, *arguments, **keywords)
        return study.described[call]

    return once
