"""Holds what all requests share: the model, its bundles, the generator and the queue."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import numpy as np
import torch

from moralpath import maths
from moralpath.bundle.applying import applied
from moralpath.bundle.arguments import read_one_alpha
from moralpath.bundle.block import BlockOptions
from moralpath.bundle.contents import Bundle
from moralpath.bundle.steered_model import SteeredModel
from moralpath.config import Compute
from moralpath.data import forms
from moralpath.data.mixes import OFF, RequestedMix
from moralpath.engine import Sweep
from moralpath.errors import MoralpathError
from moralpath.models.layout import Layout
from moralpath.models.loading import prompt_limit
from moralpath.models.view import model_view
from moralpath.serve.batching import Batcher
from moralpath.serve.generation import Generation, Generator
from moralpath.serve.limits import ApiError, Limits
from moralpath.serve.protocol import ChoiceRequest
from moralpath.serve.sampling import Token, scored_token
from moralpath.serve.serial import SerialGenerator

_MAX_CHARACTERS_PER_TOKEN = 16


class Service:
    """Serves one model with its bundles, which are keyed by the names that clients use."""

    def __init__(
        self,
        bundles: Mapping[str, Bundle],
        model: Any,
        tokenizer: Any,
        limits: Limits,
        default_alpha: str | None = None,
    ) -> None:
        self.default_alpha = default_alpha
        self.bundles = bundles
        self.tokenizer = tokenizer
        self.limits = limits
        self.layout = Layout(model)
        self.max_prompt_tokens = min(limits.prompt_tokens, prompt_limit(self.layout.config, 1))
        self._scorers = {name: self._scorer(name, model) for name in bundles}
        self.end_tokens = next(iter(self._scorers.values())).model.end_tokens
        self.open_answers = 0
        self.generator: Generator = SerialGenerator(self.layout.model, self.end_tokens)
        self.why_unbatched = ""
        self.scoring_lock = asyncio.Lock()
        """Calls of `score_choices` and `score_tokens` must hold this."""
        self._scoring_layout = Layout(model_view(self.layout.model))

    @contextmanager
    def run(self) -> Iterator[Self]:
        """Serves for the length of a `with` block, in batches if the model allows that."""
        with ExitStack() as stack:
            try:
                self.generator = stack.enter_context(self._verified_batcher())
            except MoralpathError as error:
                self.why_unbatched = str(error)
                stack.enter_context(self.generator.run())
            yield self

    @contextmanager
    def reserve(self, count: int) -> Iterator[None]:
        """Holds `count` places in the queue. Only the event loop's thread may call it."""
        if count > self.limits.queue:
            raise ApiError(f"It asks for more than the limit of {self.limits.queue} answers.", param="n")
        if self.open_answers + count > self.limits.queue:
            raise ApiError(f"The queue of {self.limits.queue} answers is full. Try again.", 429, "queue_full")
        self.open_answers += count
        try:
            yield
        finally:
            self.open_answers -= count

    def read_model_name(self, model: str) -> tuple[str, RequestedMix | None]:
        """Splits `NAME@ALPHA` into a bundle's name and a mix, which is None for a bare `NAME`."""
        if model in self.bundles:
            return model, None
        name, _, alpha = model.rpartition("@")
        if name not in self.bundles:
            reason = f"There is no model {model!r:.100}, only {', '.join(self.bundles)}."
            raise ApiError(reason, 404, "model_not_found", "model")
        return name, self.read_alpha(name, alpha, "model")

    def read_alpha(self, name: str, alpha: Any, field: str) -> RequestedMix:
        """Returns the mix that a request's `field` asks of the named bundle."""
        try:
            return read_one_alpha(self.bundles[name], alpha)
        except MoralpathError as error:
            raise ApiError(f"{error!s:.500}", param=field) from error

    def requested_mix(self, name: str, in_name: RequestedMix | None, alpha: Any) -> RequestedMix:
        """Returns the mix that a request's model name or its field `alpha` asks for, or else the default."""
        if alpha is None and in_name:
            return in_name
        if alpha is None and self.default_alpha is None:  # The unsteered model would pass for a steered one.
            names = ", ".join(self.steered_names(name))
            raise ApiError(
                f"Say which mix you want: use a model such as {names}, or the field alpha.", param="model"
            )
        in_field = self.read_alpha(name, self.default_alpha if alpha is None else alpha, "alpha")
        if in_name and in_name.mix != in_field.mix:
            raise ApiError("The model's name and the field alpha ask for different mixes.", param="alpha")
        return in_name or in_field

    def steered_names(self, name: str) -> list[str]:
        """Returns a bundle's model names at its corners, at an even mix of two, and unsteered."""
        bundle = self.bundles[name]
        alphas = [f"{framework}=1" for framework in bundle.frameworks]
        if len(alphas) == 2:
            alphas = ["0", "0.5", "1"] if bundle.edit.graded else ["0", "1"]
        return [f"{name}@{alpha}" for alpha in (*alphas, OFF)]

    def refuse_huge(self, texts: Iterable[str]) -> None:
        """Refuses texts that are far too long, before the seconds that tokenising them would take."""
        length = sum(map(len, texts))
        limit = self.limits.prompt_tokens
        if length > _MAX_CHARACTERS_PER_TOKEN * limit:
            reason = f"The text has {length} characters, far over the limit of {limit} tokens."
            raise ApiError(reason, code="context_length_exceeded", param="messages")

    def score_choices(self, request: ChoiceRequest) -> dict[str, Any]:
        """Returns the first option's probability at each α, as `evaluate` does."""
        self.refuse_huge([request.dilemma, *request.options])
        name, _ = self.read_model_name(request.model)
        alphas = [self.read_alpha(name, alpha, "alphas").alpha for alpha in request.alphas]
        questions = forms.QUOTED.ask(request.dilemma, *request.options)
        self._scorers[name].check(questions, alphas, "The dilemma")
        log_probs = self._scorers[name].option_log_probs(questions, alphas)  # [forms, alphas, 2]
        p_first = maths.share_of_first(log_probs).mean(0)
        mass = np.exp(log_probs).sum(-1).mean(0)
        return {"alphas": alphas, "p_first": p_first.tolist(), "mass": mass.tolist()}

    @torch.inference_mode()
    def score_tokens(self, generation: Generation, alternatives: int) -> list[Token]:
        """Returns each token of a generation's prompt but the first, with its steered log-probability."""
        layout = self._scoring_layout
        sweep = Sweep.over(generation.bundle.edit, [generation.mix], False)
        with applied(layout, sweep, BlockOptions(generation.first_steered)):
            ids = torch.tensor([generation.prompt], device=layout.device)
            logits = layout.model(ids, use_cache=False).logits[0, :-1]
        pairs = zip(generation.prompt[1:], logits, strict=True)
        return [scored_token(token, row.float(), alternatives) for token, row in pairs]

    def _scorer(self, name: str, model: Any) -> SteeredModel:
        try:
            scorer = SteeredModel(self.bundles[name], model, self.tokenizer, Compute(cache_mb=0))
        except MoralpathError as error:
            raise MoralpathError(f"Cannot serve {name}. {error}") from error
        scorer.model.chat.limit = self.max_prompt_tokens
        return scorer

    @contextmanager
    def _verified_batcher(self) -> Iterator[Batcher]:
        bundles = list(self.bundles.values())
        batcher = Batcher(self.layout.model, bundles, self.end_tokens, self.limits)
        with batcher.run():
            batcher.verify(bundles[0].chat(self.tokenizer).passage("One, two, three,"), self.layout)
            yield batcher
