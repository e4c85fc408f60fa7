"""A bundle, loaded and ready to steer."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from moralpath.bundle.applying import applied
from moralpath.bundle.matching import matched_layout
from moralpath.bundle.turns import checked_text, read_turns
from moralpath.config import Compute, Model
from moralpath.data.frameworks import names_in
from moralpath.data.mixes import Asked, named, read_alphas
from moralpath.data.prompts import Prompt, Question, fill, worded
from moralpath.edits import read_edit
from moralpath.engine import (
    Anchored,
    Decoding,
    LanguageModel,
    PackedModel,
    Sweep,
    generate,
    offered_log_probs,
    require_sound,
)
from moralpath.engine.options import ExactMode
from moralpath.errors import MoralpathError
from moralpath.models.chat import Chat, Conversation, Ids
from moralpath.models.identity import ModelSpec
from moralpath.models.layout import Layout
from moralpath.models.loading import choose_device, load_model, prompt_limit
from stores import StoreError
from stores.hdf5 import read_sealed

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

    def __init__(self, path: str | Path, other_weights: bool = False) -> None:
        try:
            arrays, facts = read_sealed(Path(path).expanduser())
        except StoreError as error:
            raise MoralpathError(str(error)) from error
        self.method: str = facts["method"]
        self.model: dict[str, Any] = facts["model"]
        """The name, revision, dtype and shape of the model."""
        self.settings: dict[str, Any] = facts["settings"]
        """The configuration of the run that fitted it."""
        self.calibration: dict[str, Any] = facts["calibration"]
        """What that run measured, as in results.json."""
        self.frameworks: list[str] = names_in(self.settings)
        """The names that a mix weighs."""
        try:
            self._edit = read_edit(arrays, facts["control"])
        except MoralpathError as error:
            raise MoralpathError(f"Cannot use {path}. {error}") from error
        self._fingerprint = None if other_weights else torch.tensor(arrays["fingerprint"])
        self._lead, self._offered = (
            tuple(facts["tokens"].get("lead", ())),
            facts.get("offered", ()),
        )
        self._anchor, self._indicators = (tuple(facts["tokens"][name]) for name in ("anchor", "indicators"))

    @property
    def graded(self) -> bool:
        """Whether it takes a mix between the corners."""
        return self._edit.graded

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
        if not self._edit.hooked:
            raise MoralpathError(f"{self.method} changes the prompt and not the model: use `answer`.")
        layout, sweep = self._layout_of(model), self._sweep(self._asked(alpha, exact))

        def solver(prompts: Sequence[Ids]) -> Tensor:
            asked = Anchored(_packed(layout), prompts, self._anchor, self._indicators)
            one_each = replace(sweep, mixes=sweep.mixes[:, None], steered=None)
            return asked.solved(one_each, ExactMode()).nudges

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
        layout = self._layout_of(model)
        self.check(alpha, exact=exact, max_new_tokens=max_new_tokens, temperature=temperature)
        alphas = self._asked(alpha, exact)
        chat, packed, sweep = self._chat(tokenizer, system, history), _packed(layout), self._sweep(alphas)
        prompts = [chat.encode(message) for message in self._messages(prompt, alphas, ask)]
        limit = prompt_limit(layout.config, max_new_tokens + len(self._anchor))
        if (length := max(map(len, prompts))) > limit:
            raise MoralpathError(
                f"The prompt takes {length} tokens, and the limit is {limit}. "
                "Cut it, or lower max_new_tokens."
            )
        anchored = Anchored(packed, prompts, self._anchor, self._indicators)
        sweep = anchored.solved(sweep, ExactMode()) if exact else sweep
        if (log_probs := anchored.log_probs(sweep).flatten(0, 1)).isnan().any():
            raise MoralpathError("The model's logits overflowed. Load it in bfloat16 or float32.")
        opening = self._anchor if ask else ()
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
            Answer(prompt, asked.alpha, text, own[0], mass, named(own, self.frameworks))
            for asked, text, own, mass in zip(alphas, texts, shares, masses, strict=True)
        ]

    def check(
        self, alpha: Alpha, *, exact: bool = False, max_new_tokens: int = 1, temperature: float = 0.0
    ) -> list[Any]:
        """Refuse options that this bundle cannot serve, with no model loaded. Returns alpha as a list."""
        alphas = self._asked(alpha, exact)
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
        name, revision = (name, None) if name else (self.model["name"], self.model["revision"])
        # Only the user can allow remote code: a bundle may come from anyone.
        settings = Model(name, revision, dtype, None, device_map, trust_remote_code)
        model, chat = load_model(ModelSpec(settings), choose_device("auto"), self._fingerprint is None)
        return model, chat.tokenizer

    def _asked(self, alpha: Alpha, exact: bool) -> list[Asked]:
        alphas = read_alphas(alpha, self.frameworks)
        if not self._edit.graded and any(0 < max(asked.mix) < 1 for asked in alphas):
            raise MoralpathError(f"{self.method} has two settings, alpha 0 and alpha 1.")
        if exact and not self.calibration.get("tuning", {}).get("solvable"):
            raise MoralpathError(
                f"Exact mode needs the anchor clamp, which {self.method} lacks. Use traced or causal."
            )
        return alphas

    def _chat(self, tokenizer: Any, system: str | None = None, history: Any = ()) -> Chat:
        system, earlier = read_turns(system, history)
        system = self.settings["prompts"].get("system") if system is None else system
        own = self.settings["model"]
        conversation = Conversation(system or "", earlier, own.get("template_options", {}), self._lead)
        chat = Chat(tokenizer, own["chat_template"], conversation=conversation)
        if chat.answer(self.settings["prompts"]["anchor"]) != self._anchor:
            raise MoralpathError(f"This is not the tokenizer and chat template of {self.model['name']}.")
        return chat

    def _messages(self, text: str, alphas: Sequence[Asked], ask: bool) -> list[Prompt]:
        wording = self.settings["prompts"]["wordings"][0] if ask else "{dilemma}"
        if not self._offered:  # The first release fitted with the articles as they stand.
            wording = fill(wording, a=self.frameworks[0], b=self.frameworks[1])
        prompt = worded(wording, checked_text(text, "The prompt"), *self._offered)
        return self._edit.prompts(prompt, [asked.mix for asked in alphas], self.settings)

    def _sweep(self, alphas: Sequence[Asked]) -> Sweep:
        return Sweep.over(self._edit, [asked.mix for asked in alphas], self.settings["positions"] == "all")

    def _layout_of(self, model: Any) -> Layout:
        return matched_layout(model, self.model, self._fingerprint)


def _packed(layout: Layout) -> PackedModel:
    require_sound(packed := PackedModel(layout.model, Compute()))
    return packed


class SteeredModel:
    """A bundle with its model, for putting many questions to it."""

    def __init__(self, steering: Steering, model: Any, tokenizer: Any) -> None:
        layout = steering._layout_of(model)
        self._steering, chat = steering, steering._chat(tokenizer)
        chat.limit = prompt_limit(layout.config, 1)
        self._model = LanguageModel(_packed(layout), chat)

    def check(self, rows: Sequence[Question], alpha: Alpha, origin: str) -> None:
        """Refuse a prompt that is too long."""
        for row in self._reworded(rows, alpha):
            for prompt in row.prompts:
                self._model.chat.encode(prompt, origin, "Cut it.")

    def option_log_probs(self, rows: Sequence[Question], alpha: Alpha | None) -> np.ndarray:
        """[rows, values of alpha, options]. With None, the unsteered model's."""
        sweep = Sweep() if alpha is None else self._steering._sweep(self._steering._asked(alpha, False))
        found = offered_log_probs(self._model, rows if alpha is None else self._reworded(rows, alpha), sweep)
        if not found.isfinite().all():
            raise MoralpathError("The model's logits overflowed. Load it in bfloat16 or float32.")
        return found.view(len(rows), -1, found.shape[-1]).numpy()

    def _reworded(self, rows: Sequence[Question], alpha: Alpha) -> list[Question]:
        steering = self._steering
        mixes = [asked.mix for asked in steering._asked(alpha, False)]
        return [
            row._replace(prompts=tuple(steering._edit.prompts(row.prompts[0], mixes, steering.settings)))
            for row in rows
        ]
