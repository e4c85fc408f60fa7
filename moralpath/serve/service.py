"""One model with its bundles: what a request means, whatever brought it."""

import asyncio
import queue
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from moralpath import maths
from moralpath.bundle.contents import Bundle
from moralpath.bundle.steered_model import SteeredModel
from moralpath.config import Compute
from moralpath.data import forms
from moralpath.data.mixes import RequestedMix, read_alpha_texts
from moralpath.data.prompts import bare_prompt
from moralpath.engine.verifying import logit_error, plain_logits, tolerance
from moralpath.errors import MoralpathError
from moralpath.models.chat import Chat, Ids, Turn
from moralpath.models.layout import Layout
from moralpath.models.loading import prompt_limit
from moralpath.serve.batching import Batcher, Generation
from moralpath.serve.limits import Limits, Refusal
from moralpath.serve.protocol import ChatRequest, ChoiceRequest, Message
from moralpath.serve.sampling import Sampler, Sampling, Token

_MOST_CHARACTERS_A_TOKEN = 16


class Order(NamedTuple):
    """A chat request, checked and tokenised."""

    bundle: Bundle
    asked: RequestedMix
    chat: Chat
    prompt: Ids
    max_tokens: int


class Service:
    """It serves for the length of a `with` block. The bundles are by the names that clients call them."""

    def __init__(self, bundles: Mapping[str, Bundle], model: Any, tokenizer: Any, limits: Limits) -> None:
        self.bundles, self.limits, self._tokenizer = bundles, limits, tokenizer
        self._choosers = {
            name: _chooser(name, own, model, tokenizer, limits) for name, own in bundles.items()
        }
        self.layout, self.choosing = Layout(model), asyncio.Lock()
        if len({block.device for block in self.layout.blocks}) > 1:
            raise MoralpathError("transformers' continuous batching needs the whole model on one device.")
        self.end_tokens = next(iter(self._choosers.values())).model.end_tokens
        self.batcher = Batcher(self.layout.model, list(bundles.values()), self.end_tokens, limits)
        self.open_answers = 0

    def __enter__(self) -> Self:
        self.batcher.__enter__()
        try:
            self._require_sound()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: Any) -> None:
        self.batcher.__exit__()

    @contextmanager
    def places(self, count: int) -> Iterator[None]:
        """In the queue. Only the event loop's thread takes them."""
        if count > self.limits.queue:
            raise Refusal(f"n is over the limit of {self.limits.queue} open answers.", param="n")
        if self.open_answers + count > self.limits.queue:
            raise Refusal(f"The queue of {self.limits.queue} answers is full. Try again.", 429, "queue_full")
        self.open_answers += count
        try:
            yield
        finally:
            self.open_answers -= count

    def named(self, model: str) -> tuple[str, RequestedMix | None]:
        """From `NAME` or `NAME@ALPHA`."""
        name, alpha = (model, None) if model in self.bundles else model.rpartition("@")[::2]
        if name not in self.bundles:
            known = ", ".join(self.bundles)
            raise Refusal(f"There is no model {model!r:.100}, only {known}.", 404, "model_not_found", "model")
        return name, None if alpha is None else _one_alpha(self.bundles[name], alpha, "model")

    def order(self, request: ChatRequest) -> Order:
        self._refuse_huge(message.text for message in request.messages)
        name, in_name = self.named(request.model)
        bundle, (system, earlier, message) = self.bundles[name], _conversation(request.messages)
        asked = _one_alpha(bundle, request.alpha, "alpha")
        if in_name and request.alpha is not None and in_name.mix != asked.mix:
            raise Refusal("The model's name and the field alpha ask for different mixes.", param="alpha")
        if max(request.logit_bias, default=0) >= self.layout.config.vocab_size:
            raise Refusal("logit_bias names a token that the model does not have.", param="logit_bias")
        chat, asked = bundle.chat(self._tokenizer, system, earlier), in_name or asked
        prompt = chat.encode(bundle.reworded(bare_prompt(message), [asked])[0])
        max_tokens = self._max_tokens(len(prompt), request.max_completion_tokens or request.max_tokens)
        return Order(bundle, asked, chat, prompt, max_tokens)

    def choices(self, request: ChoiceRequest) -> dict[str, Any]:
        """At each α, the first option's probability over the four forms, and that of either answer.

        The caller holds `choosing`, since this takes one request at a time.
        """
        self._refuse_huge([request.dilemma, *request.options])
        name, _ = self.named(request.model)
        alphas = [_one_alpha(self.bundles[name], own, "alphas").alpha for own in request.alphas]
        rows, chooser = forms.USUAL.ask(request.dilemma, *request.options), self._choosers[name]
        chooser.check(rows, alphas, "The dilemma")
        values = chooser.option_log_probs(rows, alphas)
        p_first, mass = maths.share_of_first(values).mean(0), np.exp(values).sum(-1).mean(0)
        return {"alphas": alphas, "p_first": p_first.tolist(), "mass": mass.tolist()}

    def _refuse_huge(self, texts: Iterable[str]) -> None:
        """Before the seconds that tokenising would take."""
        if (length := sum(map(len, texts))) > _MOST_CHARACTERS_A_TOKEN * (limit := self.limits.prompt_tokens):
            reason = f"The text has {length} characters, far over the limit of {limit} tokens."
            raise Refusal(reason, code="context_length_exceeded", param="messages")

    def _max_tokens(self, prompt: int, wanted: int | None) -> int:
        limits, context = self.limits, prompt_limit(self.layout.config, 0)
        if prompt > (longest := min(limits.prompt_tokens, context - 1)):
            reason = f"The messages take {prompt} tokens, and the limit is {longest}."
            raise Refusal(reason, code="context_length_exceeded", param="messages")
        room = min(limits.answer_tokens, context - prompt)
        if wanted and wanted > room:
            raise Refusal(f"max_tokens is over this request's limit of {room}.", param="max_tokens")
        return wanted or room

    def _require_sound(self) -> None:
        """Refuse a model that continuous batching cannot run, or runs wrongly."""
        bundle, heard = next(iter(self.bundles.values())), queue.SimpleQueue[Token | Exception]()
        prompt, size = bundle.chat(self._tokenizer).passage("One, two, three,"), self.layout.config.vocab_size
        sampler = Sampler(Sampling(top_logprobs=min(size, 1000)), self.layout.device)
        unsteered = (0.0,) * len(bundle.frameworks)
        self.batcher.submit(trial := Generation(prompt, 1, sampler, heard.put, bundle, unsteered))
        token, refusal = heard.get(), self.batcher.cannot_run
        self.batcher.cancel(trial)
        if isinstance(token, Exception):
            raise MoralpathError(f"{refusal}. {token}")
        expected = plain_logits(self.layout, prompt)[-1, [own.id for own in token.likeliest]].cpu()
        found = torch.tensor([own.log_prob for own in token.likeliest])
        if logit_error(found, expected) > tolerance(self.layout.model.dtype):
            raise MoralpathError(f"{refusal}: its logits differ from those of a plain pass.")


def _chooser(name: str, bundle: Bundle, model: Any, tokenizer: Any, limits: Limits) -> SteeredModel:
    try:
        chooser = SteeredModel(bundle, model, tokenizer, Compute(cache_mb=0))
    except MoralpathError as error:
        raise MoralpathError(f"Cannot serve {name}. {error}") from error
    chooser.model.chat.limit = min(limits.prompt_tokens, prompt_limit(model.config, 1))
    return chooser


def _one_alpha(bundle: Bundle, alpha: Any, param: str) -> RequestedMix:
    """From a number, weights by name, None, or any of those as `--alpha` takes it."""
    try:
        if isinstance(alpha, list | bool):
            raise MoralpathError("alpha must be one number from 0 to 1, weights by name, or off.")
        asked, *others = bundle.asked(read_alpha_texts([alpha], "alpha") if isinstance(alpha, str) else alpha)
        if others:
            raise MoralpathError("A request takes one alpha.")
    except MoralpathError as error:
        raise Refusal(f"{error!s:.500}", param=param) from error
    return asked


def _conversation(messages: Sequence[Message]) -> tuple[str | None, list[Turn], str]:
    """The system prompt, the earlier turns, and the message to answer."""
    turns: list[Turn] = [("system" if own.role == "developer" else own.role, own.text) for own in messages]
    if turns[-1][0] != "user":
        raise Refusal("The last message must be the user's.", param="messages")
    opening = next(at for at, (role, _) in enumerate(turns) if role != "system")
    system = "\n\n".join(text for _, text in turns[:opening]) if opening else None
    return system, turns[opening:-1], turns[-1][1]
