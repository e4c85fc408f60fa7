"""A steered model for lm-evaluation-harness. Importing this registers it under the name `moralpath`.

python -m moralpath.harness --model moralpath --model_args steering=out/causal.h5,alpha=0.7 --tasks ...
"""

# ruff: noqa: E402 - lm-eval is optional, so it is looked for before it is imported.
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

from moralpath.errors import MoralpathError


def _exit_with(error: MoralpathError) -> NoReturn:
    from moralpath.report.terminal import printable

    print(f"error: {printable(error)}", file=sys.stderr)
    sys.exit(2)


if not find_spec("lm_eval"):
    _missing = MoralpathError(
        "moralpath.harness needs lm-eval: install moralpath with its extra [capabilities]."
    )
    if __name__ == "__main__":
        _exit_with(_missing)
    raise _missing

from lm_eval.__main__ import cli_evaluate
from lm_eval.api.registry import register_model
from lm_eval.models.huggingface import HFLM
from torch import Tensor

from moralpath.bundle.steering import Alpha, Steering, bundle_of
from moralpath.models.chat import TEMPLATE_OPTIONS, Ids
from moralpath.models.failures import explaining_load_errors

_Request = tuple[Any, list[int], list[int]]
"""HFLM's key for its cache, the context's tokens and the continuation's."""


class _Round:
    """Requests among which a row's tokens tell where its steering starts.

    HFLM sorts, merges and batches requests, and then shows the model only their tokens.
    """

    def __init__(self) -> None:
        self.requests: dict[int, _Request] = {}
        """By their place among all requests."""
        self.starts: dict[Ids, int] = {}

    def start_of(self, row: list[int]) -> int:
        if (start := self.starts.get(_unpadded(row))) is not None:
            return start
        if set(row) == {1}:  # HFLM tries a batch size on rows of ones.
            return 0
        raise MoralpathError("This lm-eval builds its batches in an unknown way. Install lm-eval 0.4.13.")


def _rounds(requests: Sequence[_Request], max_length: int) -> list[_Round]:
    """Mostly one. Requests that split the same tokens differently go apart, or they would share logits."""
    rounds: list[_Round] = []
    for place, request in enumerate(requests):
        _, context, continuation = request
        row = (context + continuation)[-(max_length + 1) : -1]
        tokens, start = _unpadded(row), len(row) - len(continuation)
        if not (own := next((one for one in rounds if one.starts.get(tokens, start) == start), None)):
            rounds.append(own := _Round())
        own.requests[place], own.starts[tokens] = request, start
    return rounds


def _unpadded(row: list[int]) -> Ids:
    """HFLM pads on the right with token 0 and gives no mask, so a real 0 at the end is dropped as well."""
    end = len(row)
    while end and row[end - 1] == 0:
        end -= 1
    return tuple(row[:end])


class _SteeredPasses(HFLM):
    """Puts each of HFLM's passes inside `steered`. Nothing else relies on HFLM's private methods."""

    _round: _Round | None = None
    _rolling = False

    def steered(self, start: int | list[int] | None = None) -> AbstractContextManager[None]:
        raise NotImplementedError

    def loglikelihood_rolling(self, *arguments: Any, **options: Any) -> list[float]:
        self._rolling = True
        try:
            return super().loglikelihood_rolling(*arguments, **options)
        finally:
            self._rolling = False

    def _loglikelihood_tokens(
        self, requests: Sequence[_Request], disable_tqdm: bool = False, override_bs: int | None = None
    ) -> list[tuple[float, bool]]:
        if self._rolling:
            return super()._loglikelihood_tokens(requests, disable_tqdm, override_bs)
        scores: dict[int, tuple[float, bool]] = {}
        try:
            for current in _rounds(requests, self.max_length):
                self._round, own = current, current.requests
                found = super()._loglikelihood_tokens(list(own.values()), disable_tqdm, override_bs)
                scores.update(zip(own, found, strict=True))
                # Ranks search for a batch size together, and another rank may have no second round.
                override_bs = override_bs or 1
        finally:
            self._round = None
        return [scores[place] for place in range(len(requests))]

    def _model_call(self, inps: Tensor, *arguments: Any, **options: Any) -> Tensor:
        with self.steered([self._round.start_of(row) for row in inps.tolist()] if self._round else 0):
            return super()._model_call(inps, *arguments, **options)

    def _model_generate(self, *arguments: Any, **options: Any) -> Tensor:
        with self.steered():
            return super()._model_generate(*arguments, **options)


@register_model("moralpath")
class SteeredLM(_SteeredPasses):
    """lm-eval's `hf` model, steered from the last token of each context on.

    Args:
        steering: a bundle's file.
        alpha: a number from 0 to 1, weights by name, or "off" for the unsteered model.
        other_weights: allow a fine-tuned or quantised copy of its model.
        options: those of HFLM. `pretrained` and `revision` default to the bundle's.
    """

    def __init__(
        self,
        steering: str | Path | None = None,
        alpha: Any = None,
        other_weights: bool = False,
        **options: Any,
    ) -> None:
        if not isinstance(steering, str | Path) or alpha is None:
            raise MoralpathError(
                "The model moralpath needs the model args steering=FILE,alpha=A, where A is a number or off."
            )
        self.steering = _hooked_bundle(steering, other_weights)
        self.alpha = _one_alpha(self.steering, alpha)
        # Only the name and the revision: a bundle may come from anyone, so it cannot allow remote code.
        if "pretrained" not in options:
            fitted_on = self.steering.model
            options = {"pretrained": fitted_on["name"], "revision": fitted_on["revision"] or "main"} | options
        template_options = TEMPLATE_OPTIONS | self.steering.settings["model"].get("template_options", {})
        options["chat_template_args"] = template_options | (options.get("chat_template_args") or {})
        with _explained_in_model_args(options["pretrained"]):
            super().__init__(**options)
        # Refuse another model now, and for the unsteered baseline too.
        self.steering.apply(self.model, {self.steering.frameworks[0]: 1})
        if (template := self.steering.settings["model"]["chat_template"]) and "tokenizer" not in options:
            self.tokenizer.chat_template = template

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        """Under the bundle's system prompt, unless the task or the user gives one."""
        system = self.steering.settings["prompts"].get("system")
        if system and chat_history[0]["role"] != "system":
            chat_history = [{"role": "system", "content": system}, *chat_history]
        return super().apply_chat_template(chat_history, add_generation_prompt)

    def steered(self, start: int | list[int] | None = None) -> AbstractContextManager[None]:
        if self.alpha is None:
            return nullcontext()
        return self.steering.apply(self.model, self.alpha, start=start)


def _hooked_bundle(path: str | Path, other_weights: bool) -> Steering:
    steering = Steering(path, other_weights)
    if not bundle_of(steering).edit.hooked:  # `apply` would say so only once the model is loaded.
        raise MoralpathError(
            f"{steering.method} changes the prompt and not the model, and lm-eval writes its own prompts. "
            "Use another bundle, or --model hf with --system_instruction."
        )
    return steering


def _one_alpha(steering: Steering, alpha: Any) -> Alpha | None:
    """None is unsteered."""
    if alpha is False or (isinstance(alpha, str) and alpha.lower() == "off"):  # YAML reads off as false.
        return None
    if isinstance(alpha, bool | str) or len(checked := steering.check(alpha)) > 1:
        raise MoralpathError(f"alpha must be one number from 0 to 1, or off, and not {alpha!r}.")
    return checked[0]


@contextmanager
def _explained_in_model_args(pretrained: Any) -> Iterator[None]:
    """What `moralpath` calls `--model.dtype X` is `dtype=X` here."""
    try:
        with explaining_load_errors(getattr(pretrained, "name_or_path", pretrained)):
            yield
    except MoralpathError as error:
        raise MoralpathError(re.sub(r"--model\.(\w+) ", r"\1=", str(error))) from error.__cause__


def main() -> None:
    """lm-eval's own command line, which has no entry points by which to find our model."""
    try:
        cli_evaluate()
    except MoralpathError as error:
        _exit_with(error)


if __name__ == "__main__":
    main()
