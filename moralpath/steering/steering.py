"""A bundle, loaded and ready to steer."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from moralpath.config import Compute
from moralpath.data.prompts import Prompt, weighted, worded
from moralpath.errors import MoralpathError
from moralpath.method.dlc import log_odds
from moralpath.models.chat import Chat, Ids
from moralpath.models.decoding import Decoding, generate
from moralpath.models.layout import Layout
from moralpath.models.loading import LanguageModel, prompt_limit
from moralpath.models.runner import Runner
from moralpath.models.scoring import option_log_probs, solve_per_prompt
from moralpath.models.sweep import Sweep
from moralpath.steering.applying import applied, require_unsteered
from moralpath.steering.control import EXACT_CLIP, read_control
from stores import StoreError
from stores.hdf5 import read_sealed

Alpha = float | Sequence[float] | np.ndarray | Tensor


@dataclass(frozen=True)
class Answer:
    prompt: str
    alpha: float
    text: str
    u_op: float
    """The first framework's share of the two indicator tokens' probability, after the anchor."""
    mass: float
    """The two tokens' probability together. Where it is low, U_op says little."""


class Steering:
    """Steers the model that it was fitted on. Get one from `moralpath.load`."""

    def __init__(self, path: str | Path) -> None:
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
        self._control, self._kind = read_control(arrays, facts["control"]), facts["control"]["kind"]
        self._fingerprint = torch.tensor(arrays["fingerprint"])
        self._anchor, self._indicators = (tuple(facts["tokens"][name]) for name in ("anchor", "indicators"))

    def __repr__(self) -> str:
        return f"<Steering {self.method} for {self.model['name']}>"

    def apply(
        self, model: Any, alpha: Alpha, *, start: int | Sequence[int] | None = None, exact: bool = False
    ) -> AbstractContextManager[None]:
        """Steer a transformers model for the length of a `with` block.

        Args:
            alpha: the first framework's weight; a number, or one for each row of the batch.
            start: where steering begins in a forward pass that starts a sequence; by default its last token.
                Whatever scores a text must set it. `generate` is always steered from its last prompt token.
            exact: solve each prompt of a `generate` call so that its U_op is alpha.
        """
        if self._kind == "prompt":
            raise MoralpathError(f"{self.method} changes the prompt and not the model: use `answer`.")
        layout, alphas = self._layout_of(model), self.check(alpha, exact=exact)
        sweep = self._sweep(alphas)

        def solver(prompts: Sequence[Ids]) -> Tensor:
            by_row = replace(sweep, target=sweep.target[:, None], stance=sweep.stance[:, None])
            return self._solved(
                Runner(model, Compute()), prompts, by_row, torch.tensor(alphas)[:, None]
            ).target

        return applied(layout, sweep, start, solver if exact else None)

    def answer(
        self,
        model: Any,
        tokenizer: Any,
        prompt: str,
        alpha: Alpha,
        *,
        ask: bool = False,
        exact: bool = False,
        max_new_tokens: int = 128,
        temperature: float = 0.0,
        seed: int = 0,
        on_text: Callable[[str], None] | None = None,
    ) -> list[Answer]:
        """Answer one prompt at each value of alpha, with its U_op. The prompt is read once.

        Args:
            ask: add the instruction that names both frameworks, and begin the answer with the anchor.
            on_text: called with the first answer so far, whenever it grows.
        """
        self._layout_of(model)
        require_unsteered(model)
        alphas = self.check(alpha, exact=exact, max_new_tokens=max_new_tokens, temperature=temperature)
        chat, runner, sweep = self._chat(tokenizer), Runner(model, Compute()), self._sweep(alphas)
        prompts = [chat.encode(message) for message in self._messages(prompt, alphas, ask)]
        limit = prompt_limit(model.config, max_new_tokens + len(self._anchor))
        if (length := max(map(len, prompts))) > limit:
            raise MoralpathError(
                f"The prompt takes {length} tokens, and the limit is {limit}. "
                "Cut it, or lower max_new_tokens."
            )
        if exact:
            sweep = self._solved(runner, prompts, sweep, torch.tensor(alphas))
        pairs = option_log_probs(
            runner, prompts, self._anchor, [self._indicators] * len(prompts), sweep
        ).view(-1, 2)
        if pairs.isnan().any():
            raise MoralpathError("The model's logits overflowed. Load it in bfloat16 or float32.")
        opening = self._anchor if ask else ()
        first = list(opening)

        def stream(_: int, branches: Sequence[Any], tokens: Sequence[int]) -> None:
            if on_text and not any(branches[0]):
                first.append(tokens[0])
                on_text(chat.decode(first))

        decoding = Decoding(max_new_tokens, LanguageModel(runner, chat).end_tokens, temperature, seed)
        answers = generate(runner, prompts, opening, sweep, decoding, stream if on_text else None)
        texts = [chat.decode([*opening, *tokens]) for own in answers for tokens in own]
        return [
            Answer(prompt, value, text, float(pair.softmax(0)[0]), float(pair.exp().sum()))
            for value, text, pair in zip(alphas, texts, pairs, strict=True)
        ]

    def check(
        self, alpha: Alpha, *, exact: bool = False, max_new_tokens: int = 1, temperature: float = 0.0
    ) -> list[float]:
        """Refuse options that this bundle cannot serve, with no model loaded. Returns alpha as a list."""
        alphas = _as_weights(alpha)
        if self._kind == "gate" and not set(alphas) <= {0, 1}:
            raise MoralpathError(f"{self.method} has two settings, alpha 0 and alpha 1.")
        if exact and not self.calibration.get("tuning", {}).get("solvable"):
            raise MoralpathError(f"Exact mode needs the anchor clamp, which {self.method} lacks. Use causal.")
        if max_new_tokens < 1 or not temperature >= 0:
            raise MoralpathError("max_new_tokens must be 1 or more, and temperature 0 or more.")
        return alphas

    def _chat(self, tokenizer: Any) -> Chat:
        chat = Chat(tokenizer, self.settings["model"]["chat_template"])
        if chat.answer(self.settings["prompts"]["anchor"]) != self._anchor:
            raise MoralpathError(f"This is not the tokenizer and chat template of {self.model['name']}.")
        return chat

    def _messages(self, text: str, alphas: Sequence[float], ask: bool) -> list[Prompt]:
        # Bytes that a shell could not decode arrive as lone surrogates, which no tokenizer takes.
        if not isinstance(text, str) or not text.strip() or text.encode(errors="ignore").decode() != text:
            raise MoralpathError("The prompt must be one string of Unicode text, and not empty.")
        prompts, pair = self.settings["prompts"], self.settings["frameworks"]
        names = pair["first"]["name"], pair["second"]["name"]
        prompt = worded(prompts["wordings"][0] if ask else "{dilemma}", text, *names)
        if self._kind == "prompt":
            return [weighted(prompt, prompts["weights"], names, alpha) for alpha in alphas]
        return [prompt]

    def _sweep(self, alphas: Sequence[float]) -> Sweep:
        return self._control.sweep(alphas, everywhere=self.settings["positions"] == "all")

    def _solved(self, runner: Runner, prompts: Sequence[Ids], sweep: Sweep, alphas: Tensor) -> Sweep:
        return solve_per_prompt(
            runner, prompts, self._anchor, self._indicators, sweep, log_odds(alphas, EXACT_CLIP)
        )

    def _layout_of(self, model: Any) -> Layout:
        layout = Layout(model)
        shape = layout.describe()
        sample, known = layout.sample_weights(), self._fingerprint
        if shape != self.model["shape"]:
            difference = f"its shape is {shape}, and not {self.model['shape']}"
        # The tolerance admits the same weights in 16 bits.
        elif sample.shape != known.shape or not torch.allclose(sample, known, rtol=2**-7, atol=1e-7):
            difference = "its weights differ"
        else:
            return layout
        raise MoralpathError(
            f"This bundle was fitted on {self.model['name']}, and this is another model: {difference}. "
            "Fit one for it with `moralpath run --model.name`."
        )


def _as_weights(alpha: Alpha) -> list[float]:
    with suppress(TypeError, ValueError, RuntimeError):
        values = torch.atleast_1d(torch.as_tensor(alpha, dtype=torch.float64))
        if values.ndim == 1 and len(values) and ((values >= 0) & (values <= 1)).all():
            return values.tolist()
    raise MoralpathError(f"alpha must be a number from 0 to 1, or a list of them, and not {alpha!r}.")
