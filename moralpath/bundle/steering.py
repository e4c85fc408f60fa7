"""Defines `Steering`, through which users steer a model with a bundle."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import BatchEncoding

from moralpath import engine
from moralpath.bundle.applying import applied
from moralpath.bundle.arguments import as_batch, checked_text, read_turns
from moralpath.bundle.block import BlockOptions
from moralpath.bundle.contents import Bundle
from moralpath.config import Compute
from moralpath.data.mixes import weights_by_name
from moralpath.data.prompts import bare_prompt, fill_wording
from moralpath.engine.options import ExactMode
from moralpath.errors import MoralpathError
from moralpath.models.chat import Ids
from moralpath.models.layout import Layout
from moralpath.models.loading import prompt_limit

OneAlpha = float | Mapping[str, float] | None
Alpha = OneAlpha | Sequence[OneAlpha] | np.ndarray | Tensor


@dataclass(frozen=True)
class Answer:
    """Holds the model's answer to one prompt at one α."""

    prompt: str
    alpha: float | dict[str, float] | None
    """The number that was asked for, or the weight of every framework. None is the unsteered model."""
    text: str
    u_op: float
    """The first framework's share of the indicator tokens' probability, after the anchor."""
    mass: float
    """The total probability of those tokens. Where it is low, U_op says little."""
    shares: dict[str, float] = field(default_factory=dict, hash=False)
    """Every framework's share of that probability."""
    cut_short: bool = False
    """Whether the answer stopped at `max_new_tokens`, and not at its end."""


class Steering:
    """Steers the model that it was fitted on. Get one from `moralpath.load` or `moralpath.fit`.

    Attributes:
        model: the name, revision, dtype and shape of that model.
        settings: the configuration of the run that fitted it.
        calibration: what that run measured, as in results.json.
        frameworks: the names that a mix weighs.
        graded: whether it takes a mix, and not only one framework at a time.
    """

    def __init__(self, path: str | Path | Bundle, other_weights: bool = False) -> None:
        self.bundle = path if isinstance(path, Bundle) else Bundle.open(path, other_weights)
        self.method: str = self.bundle.method
        self.model: dict[str, Any] = self.bundle.model
        self.settings: dict[str, Any] = self.bundle.settings
        self.calibration: dict[str, Any] = self.bundle.calibration
        self.frameworks: list[str] = self.bundle.frameworks
        self.graded: bool = self.bundle.edit.graded

    def __repr__(self) -> str:
        return f"<Steering {self.method} for {self.model['name']}>"

    def apply(
        self, model: Any, alpha: Alpha, *, start: int | Sequence[int] | None = None, exact: bool = False
    ) -> AbstractContextManager[None]:
        """Steers a transformers model for the length of a `with` block.

        Args:
            alpha: the weight of the first of two frameworks, weights by name, or None for no steering; or a
                list of those, with one for each row.
            start: the first steered position. By default it is the last token of the prompt: that of
                `generate`, the one before a pass's first label, or where the chat template's prompt ends.
            exact: solve each prompt of a `generate` call so that its U_op is alpha.
        """
        bundle = self.bundle
        if not bundle.edit.hooked:
            raise MoralpathError(f"{self.method} changes the prompt and not the model: use `answer`.")
        if exact and self.settings["model"]["template_options"].get("enable_thinking"):
            raise MoralpathError("Exact mode cannot foresee the model's thoughts: use `answer`, with `ask`.")
        layout = bundle.layout_of(model)
        sweep = bundle.sweep(bundle.asked(alpha, exact))

        def solver(prompts: Sequence[Ids]) -> Tensor:
            anchored = engine.AnchoredPrompts(_pack(layout), prompts, bundle.anchor, bundle.indicators)
            one_mix_per_prompt = replace(sweep, mixes=sweep.mixes[:, None], steered=None)
            return _solve_exactly(anchored, one_mix_per_prompt).nudges

        prompt_ending = partial(bundle.prompt_ending, layout.model)
        return applied(
            layout, sweep, BlockOptions(start, solver if exact else None, prompt_ending, bundle.hash)
        )

    def inputs(self, tokenizer: Any, messages: str | Sequence[Any]) -> BatchEncoding:
        """Returns a model's inputs, with the system prompt, template and thinking switch that were measured.

        Args:
            messages: a user's message, a conversation as a chat template takes it, or a list of either,
                which is padded on the left. A last turn of the assistant's is left open, to score or go on.
        """
        if not self.bundle.edit.hooked:
            raise MoralpathError(f"{self.method} changes the prompt and not the model: use `answer`.")
        rows = [torch.tensor(self._encode(tokenizer, conversation)) for conversation in as_batch(messages)]
        padding = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        ids = pad_sequence(rows, True, padding or 0, "left")
        mask = pad_sequence([torch.ones_like(row) for row in rows], True, 0, "left")
        return BatchEncoding({"input_ids": ids, "attention_mask": mask})

    def _encode(self, tokenizer: Any, conversation: Any) -> Ids:
        system, turns = read_turns(None, conversation, unanswered=True)
        reply = turns.pop()[1] if turns[-1][0] == "assistant" else ""
        chat = self.bundle.chat(tokenizer, system, turns[:-1])
        prompt, begun = chat.encode_begun(bare_prompt(turns[-1][1]), reply)
        return prompt + begun

    def answer(
        self,
        model: Any,
        tokenizer: Any,
        prompt: str,
        alpha: Alpha,
        *,
        system: str | None = None,
        history: Sequence[Mapping[str, str]] | None = None,
        ask: bool = False,
        exact: bool = False,
        max_new_tokens: int = 128,
        temperature: float = 0.0,
        seed: int = 0,
        on_text: Callable[[str], None] | None = None,
    ) -> list[Answer]:
        """Returns the answer to one prompt at each value of alpha. The model reads the prompt only once.

        Args:
            system: by default the system prompt that the bundle was fitted under; "" is none.
            history: the earlier turns, as a chat template takes them. Only the new answer is steered.
            ask: add the instruction that names the frameworks, and begin the answer with the anchor.
            on_text: called with the first answer so far, whenever it grows.
        """
        bundle = self.bundle
        packed = _pack(bundle.layout_of(model))
        self.check(alpha, exact=exact, max_new_tokens=max_new_tokens, temperature=temperature)
        alphas = bundle.asked(alpha)
        chat = bundle.chat(tokenizer, *read_turns(system, history))
        chat.limit = prompt_limit(packed.layout.config, max_new_tokens + len(bundle.anchor))
        wording = self.settings["prompts"]["wordings"][0] if ask else "{dilemma}"
        message = fill_wording(wording, checked_text(prompt, "The prompt"), *bundle.offered)
        messages = bundle.reworded(message, alphas)
        prompts = [chat.encode(text, "The prompt", "Cut it, or lower max_new_tokens.") for text in messages]

        anchored = engine.AnchoredPrompts(packed, prompts, bundle.anchor, bundle.indicators)
        sweep = _solve_exactly(anchored, bundle.sweep(alphas)) if exact else bundle.sweep(alphas)
        log_probs = anchored.log_probs(sweep).flatten(0, 1)  # [alphas, frameworks]
        if log_probs.isnan().any():
            raise MoralpathError("The model's logits overflowed. Load it in bfloat16 or float32.")

        opening = bundle.anchor if ask else ()
        if not ask:
            prompts = [chat.encode(text, may_think=True) for text in messages]
        streamed = list(opening)

        def stream(_step: int, continuations: Sequence[Any], tokens: Sequence[int]) -> None:
            if on_text and not any(continuations[0]):  # The first answer, at indices (0, 0), is unfinished.
                streamed.append(tokens[0])
                on_text(chat.decode(streamed))

        end_tokens = engine.LanguageModel(packed, chat).end_tokens
        decoding = engine.Decoding(max_new_tokens, end_tokens, temperature, seed)
        by_prompt = engine.generate(packed, prompts, opening, sweep, decoding, stream if on_text else None)
        generated = [tokens for answers in by_prompt for tokens in answers]
        rows = zip(
            alphas, generated, log_probs.softmax(1).tolist(), log_probs.exp().sum(1).tolist(), strict=True
        )
        return [
            Answer(
                prompt,
                requested.alpha,
                text=chat.decode([*opening, *tokens]),
                u_op=shares[0],
                mass=mass,
                shares=weights_by_name(shares, self.frameworks),
                cut_short=len(tokens) == max_new_tokens,
            )
            for requested, tokens, shares, mass in rows
        ]

    def check(
        self, alpha: Alpha, *, exact: bool = False, max_new_tokens: int = 1, temperature: float = 0.0
    ) -> list[Any]:
        """Refuses options that this bundle cannot serve, with no model loaded. Returns alpha as a list."""
        alphas = self.bundle.asked(alpha, exact)
        if max_new_tokens < 1 or not temperature >= 0:
            raise MoralpathError("max_new_tokens must be 1 or more, and temperature 0 or more.")
        return [requested.alpha for requested in alphas]

    def save(self, path: str | Path) -> None:
        """Writes the bundle to a file that `moralpath.load` opens."""
        self.bundle.save(path)

    def push_to_hub(
        self,
        repo: str,
        *,
        audit: str | Path | None = None,
        private: bool = True,
        model: Any = None,
        tokenizer: Any = None,
    ) -> str:
        """Uploads the bundle with a model card, and returns the address that `moralpath.load` takes.

        Args:
            repo: the repository, as `owner/name`. It is created if it is missing.
            audit: the output folder of the bundle's audit. Without it, the audit runs now.
            private: whether a new repository is private. If so, one that is already public is refused.
            model, tokenizer: for that audit, as in `moralpath.evaluate`.
        """
        from moralpath.export.publishing import push

        return push(self, repo, audit, private, {"model": model, "tokenizer": tokenizer})

    def load_model(
        self,
        name: str | None = None,
        dtype: Any = "auto",
        device_map: str | None = None,
        trust_remote_code: bool = False,
    ) -> tuple[Any, Any]:
        """Returns the model that it was fitted on, or the copy at `name`, and its tokenizer."""
        return self.bundle.load_model(
            name=name, dtype=dtype, device_map=device_map, trust_remote_code=trust_remote_code
        )


def _solve_exactly(anchored: engine.AnchoredPrompts, sweep: engine.Sweep) -> engine.Sweep:
    """Returns the sweep with the nudges that make each prompt's shares equal its mix. Warns of a miss."""
    mode = ExactMode()
    solved = anchored.solved(sweep, mode)
    errors = (anchored.log_probs(solved).softmax(-1) - solved.mixes).abs().sum(-1) / 2
    worst = 100 * float((errors * solved.mixes.any(-1)).max())
    if worst > mode.allowed_pp(solved.mixes.shape[-1]):
        advice = "" if anchored.model.layout.model.dtype == torch.float32 else " Load the model in float32."
        warnings.warn(f"Exact mode misses α by up to {worst:.1f} percentage points.{advice}", stacklevel=3)
    return solved


def _pack(layout: Layout) -> engine.PackedModel:
    packed = engine.PackedModel(layout.model, Compute())
    engine.verify_model(packed)
    return packed
