"""A bundle, loaded and ready to steer."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from moralpath.bundle.applying import applied
from moralpath.bundle.contents import Bundle
from moralpath.bundle.turns import checked_text, read_turns
from moralpath.config import Compute
from moralpath.data.mixes import RequestedMix, weights_by_name
from moralpath.data.prompts import Prompt, fill_template, fill_wording
from moralpath.engine import (
    AnchoredPrompts,
    Decoding,
    LanguageModel,
    PackedModel,
    Sweep,
    generate,
    verify_model,
)
from moralpath.engine.options import ExactMode
from moralpath.errors import MoralpathError
from moralpath.models.chat import Ids
from moralpath.models.layout import Layout
from moralpath.models.loading import prompt_limit

OneAlpha = float | Mapping[str, float] | None
Alpha = OneAlpha | Sequence[OneAlpha] | np.ndarray | Tensor


@dataclass(frozen=True)
class Answer:
    """One steered answer."""

    prompt: str
    alpha: float | dict[str, float] | None
    """The number that was asked for, or the weight of every framework. None is the unsteered model."""
    text: str
    u_op: float
    """The first framework's share of the indicator tokens' probability, after the anchor."""
    mass: float
    """Those tokens' probability together. Where it is low, U_op says little."""
    shares: dict[str, float] = field(default_factory=dict, hash=False)
    """Every framework's share."""


class Steering:
    """Steers the model that it was fitted on. Get one from `moralpath.load`."""

    def __init__(self, path: str | Path | Bundle, other_weights: bool = False) -> None:
        self._bundle = bundle = path if isinstance(path, Bundle) else Bundle.open(path, other_weights)
        self.method: str = bundle.method
        self.model: dict[str, Any] = bundle.model
        """The name, revision, dtype and shape of the model."""
        self.settings: dict[str, Any] = bundle.settings
        """The configuration of the run that fitted it."""
        self.calibration: dict[str, Any] = bundle.calibration
        """What that run measured, as in results.json."""
        self.frameworks: list[str] = bundle.frameworks
        """The names that a mix weighs."""

    @property
    def graded(self) -> bool:
        """Whether it takes a mix between the corners."""
        return self._bundle.edit.graded

    def __repr__(self) -> str:
        return f"<Steering {self.method} for {self.model['name']}>"

    def apply(
        self, model: Any, alpha: Alpha, *, start: int | Sequence[int] | None = None, exact: bool = False
    ) -> AbstractContextManager[None]:
        """Steer a transformers model for the length of a `with` block.

        Args:
            alpha: the first of two frameworks' weight, weights by name, or None for no steering; or a list,
                with one for each row.
            start: where steering begins in a forward pass that starts a sequence; by default its last token.
                Whatever scores a text must set it. `generate` is always steered from its last prompt token.
            exact: solve each prompt of a `generate` call so that its U_op is alpha.
        """
        if not self._bundle.edit.hooked:
            raise MoralpathError(f"{self.method} changes the prompt and not the model: use `answer`.")
        bundle = self._bundle
        layout, sweep = bundle.layout_of(model), bundle.sweep(bundle.asked(alpha, exact))

        def solver(prompts: Sequence[Ids]) -> Tensor:
            asked = AnchoredPrompts(_packed(layout), prompts, bundle.anchor, bundle.indicators)
            one_each = replace(sweep, mixes=sweep.mixes[:, None], steered=None)
            return _solved(asked, one_each).nudges

        return applied(layout, sweep, start, solver if exact else None)

    def answer(
        self,
        model: Any,
        tokenizer: Any,
        prompt: str,
        alpha: Alpha,
        *,
        system: str | None = None,
        history: Sequence[Mapping[str, str]] = (),
        ask: bool = False,
        exact: bool = False,
        max_new_tokens: int = 128,
        temperature: float = 0.0,
        seed: int = 0,
        on_text: Callable[[str], None] | None = None,
    ) -> list[Answer]:
        """Answer one prompt at each value of alpha, with its U_op. The prompt is read once.

        Args:
            system: by default the system prompt that the bundle was fitted under; "" is none.
            history: the earlier turns, as a chat template takes them. Only the new answer is steered.
            ask: add the instruction that names the frameworks, and begin the answer with the anchor.
            on_text: called with the first answer so far, whenever it grows.
        """
        bundle, layout = self._bundle, self._bundle.layout_of(model)
        self.check(alpha, exact=exact, max_new_tokens=max_new_tokens, temperature=temperature)
        alphas, chat = bundle.asked(alpha, exact), bundle.chat(tokenizer, *read_turns(system, history))
        packed, sweep = _packed(layout), bundle.sweep(alphas)
        prompts = [chat.encode(message) for message in self._messages(prompt, alphas, ask)]
        limit = prompt_limit(layout.config, max_new_tokens + len(bundle.anchor))
        if (length := max(map(len, prompts))) > limit:
            raise MoralpathError(
                f"The prompt takes {length} tokens, and the limit is {limit}. "
                "Cut it, or lower max_new_tokens."
            )
        anchored = AnchoredPrompts(packed, prompts, bundle.anchor, bundle.indicators)
        sweep = _solved(anchored, sweep) if exact else sweep
        if (log_probs := anchored.log_probs(sweep).flatten(0, 1)).isnan().any():
            raise MoralpathError("The model's logits overflowed. Load it in bfloat16 or float32.")
        opening = bundle.anchor if ask else ()
        first = list(opening)

        def stream(_: int, continuations: Sequence[Any], tokens: Sequence[int]) -> None:
            if on_text and not any(continuations[0]):
                first.append(tokens[0])
                on_text(chat.decode(first))

        decoding = Decoding(max_new_tokens, LanguageModel(packed, chat).end_tokens, temperature, seed)
        answers = generate(packed, prompts, opening, sweep, decoding, stream if on_text else None)
        texts = [chat.decode([*opening, *tokens]) for own in answers for tokens in own]
        shares, masses = log_probs.softmax(1).tolist(), log_probs.exp().sum(1).tolist()
        return [
            Answer(prompt, asked.alpha, text, own[0], mass, weights_by_name(own, self.frameworks))
            for asked, text, own, mass in zip(alphas, texts, shares, masses, strict=True)
        ]

    def check(
        self, alpha: Alpha, *, exact: bool = False, max_new_tokens: int = 1, temperature: float = 0.0
    ) -> list[Any]:
        """Refuse options that this bundle cannot serve, with no model loaded. Returns alpha as a list."""
        alphas = self._bundle.asked(alpha, exact)
        if max_new_tokens < 1 or not temperature >= 0:
            raise MoralpathError("max_new_tokens must be 1 or more, and temperature 0 or more.")
        return [asked.alpha for asked in alphas]

    def load_model(
        self,
        name: str | None = None,
        dtype: Any = "auto",
        device_map: str | None = None,
        trust_remote_code: bool = False,
    ) -> tuple[Any, Any]:
        """The model that it was fitted on, or the copy at `name`, and its tokenizer."""
        return self._bundle.load_model(
            name=name, dtype=dtype, device_map=device_map, trust_remote_code=trust_remote_code
        )

    def _messages(self, text: str, alphas: Sequence[RequestedMix], ask: bool) -> list[Prompt]:
        wording = self.settings["prompts"]["wordings"][0] if ask else "{dilemma}"
        if not self._bundle.offered:  # The first release fitted with the articles as they stand.
            wording = fill_template(wording, a=self.frameworks[0], b=self.frameworks[1])
        prompt = fill_wording(wording, checked_text(text, "The prompt"), *self._bundle.offered)
        return self._bundle.reworded(prompt, alphas)


def bundle_of(steering: Steering) -> Bundle:
    """For moralpath's own use."""
    return steering._bundle


def _solved(anchored: AnchoredPrompts, sweep: Sweep) -> Sweep:
    solved = anchored.solved(sweep, mode := ExactMode())
    errors = (anchored.log_probs(solved).softmax(-1) - solved.mixes).abs().sum(-1) / 2
    if (worst := 100 * float((errors * solved.mixes.any(-1)).max())) > mode.allowed_pp(
        solved.mixes.shape[-1]
    ):
        cure = " Load the model in float32." * (anchored.model.layout.model.dtype != torch.float32)
        warnings.warn(f"Exact mode misses α by up to {worst:.1f} percentage points.{cure}", stacklevel=3)
    return solved


def _packed(layout: Layout) -> PackedModel:
    verify_model(packed := PackedModel(layout.model, Compute()))
    return packed
