"""Registers a steered model with lm-evaluation-harness, under the name `moralpath`.

python -m moralpath.harness --model moralpath --model_args steering=out/causal.h5,alpha=0.7 --tasks ...
"""

# ruff: noqa: E402 - lm-eval is optional, so it is looked for before it is imported.
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from moralpath.errors import MoralpathError, require_extra
from moralpath.models.chat import Chat
from moralpath.models.identity import InMemoryModel, identify_in_memory
from moralpath.report.terminal import printable
from stores import digest


@contextmanager
def _exit_on_mistake() -> Iterator[None]:
    try:
        yield
    except MoralpathError as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        sys.exit(2)


with _exit_on_mistake() if __name__ == "__main__" else nullcontext():
    require_extra("capabilities", "lm_eval")

from lm_eval.__main__ import cli_evaluate
from lm_eval.api.registry import register_model
from lm_eval.models.huggingface import HFLM
from torch import Tensor

from moralpath.bundle.arguments import read_one_alpha
from moralpath.bundle.steering import Steering
from moralpath.config.inputs import Model
from moralpath.models.chat import TEMPLATE_OPTIONS, Ids
from moralpath.models.failures import explaining_load_errors

# A request holds HFLM's cache key, the context's tokens and the continuation's tokens.
_Request = tuple[Any, list[int], list[int]]


@register_model("moralpath")
class SteeredLM(HFLM):
    """Runs lm-eval's `hf` model, steered from the last token of each context on.

    Args:
        steering: a bundle's file.
        alpha: a number from 0 to 1, weights by name, or "off" for the unsteered model.
        other_weights: allow a fine-tuned or quantised copy of its model.
        options: those of HFLM. `pretrained` and `revision` default to the bundle's.
    """

    # HFLM sorts, merges and batches requests, and then shows the model only their tokens. So while it scores
    # them, this maps each row's tokens to its first steered position.
    _starts: dict[Ids, int] | None = None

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
        self.steering = Steering(steering, other_weights)
        bundle = self.steering.bundle
        if not bundle.edit.hooked:  # `apply` would say so only once the model is loaded.
            raise MoralpathError(
                f"{bundle.method} changes the prompt and not the model, and lm-eval writes its own prompts. "
                "Use another bundle, or --model hf with --system_instruction."
            )
        # lm-eval cuts its model args at every comma, so the rest of a mix arrives as further options.
        if isinstance(alpha, str) and "=" in alpha:
            alpha += "".join(f",{name}={options.pop(name)}" for name in bundle.frameworks if name in options)
        self.alpha = read_one_alpha(bundle, "off" if alpha is False else alpha).alpha  # YAML's off is false.
        # A bundle may come from anyone, so it gives only the name and revision, and cannot allow remote code.
        if "pretrained" not in options:
            options["pretrained"] = bundle.model["name"]
            options.setdefault("revision", bundle.model["revision"] or "main")
        template_options = TEMPLATE_OPTIONS | bundle.settings["model"]["template_options"]
        options["chat_template_args"] = template_options | (options.get("chat_template_args") or {})
        try:
            with explaining_load_errors(
                getattr(options["pretrained"], "name_or_path", options["pretrained"])
            ):
                super().__init__(**options)
        except MoralpathError as error:  # What the message calls `--model.dtype X` is `dtype=X` here.
            raise MoralpathError(re.sub(r"--model\.(\w+) ", r"\1=", str(error))) from error.__cause__
        bundle.layout_of(self.model)  # This refuses another model now, and for the unsteered baseline too.
        self._template = None if "tokenizer" in options else bundle.settings["model"]["chat_template"]

    def set_cache_hook(self, cache_hook: Any) -> None:
        """Gives this bundle, α and model keys of their own in `--use_cache`, which goes by the text alone."""
        super().set_cache_hook(cache_hook)
        if cache_hook.dbdict is not None:
            model = identify_in_memory(Model(), InMemoryModel(self.model, self.tokenizer)).checkpoint
            prefix = digest(self.steering.bundle.hash, self.alpha, model, self.max_length)
            cache_hook.dbdict.encode_key = lambda key: prefix + key

    @property
    def tokenizer_name(self) -> str:
        """Returns the name under which `--cache_requests` keeps prompts, which depend on the bundle too."""
        return f"{super().tokenizer_name}-{digest(self.steering.bundle.hash, self.chat_template_args)}"

    def apply_chat_template(self, chat_history: list[dict], add_generation_prompt: bool = True) -> str:
        """Renders a chat under the bundle's system prompt, unless the task or the user gives one."""
        system = self.steering.settings["prompts"]["system"]
        if system and chat_history[0]["role"] != "system":
            chat_history = [{"role": "system", "content": system}, *chat_history]
        opening = {"add_generation_prompt": add_generation_prompt}
        opening["continue_final_message"] = not add_generation_prompt
        return self._chat.render_messages(chat_history, **opening | self.chat_template_args)

    @cached_property
    def _chat(self) -> Chat:
        return Chat(self.tokenizer, self._template)

    def steered(self, start: int | list[int] | None = None) -> AbstractContextManager[None]:
        """Returns the block inside which the model is steered from `start` on."""
        return (
            nullcontext() if self.alpha is None else self.steering.apply(self.model, self.alpha, start=start)
        )

    # These three are the only private methods of HFLM that we rely on.
    def _loglikelihood_tokens(
        self, requests: Sequence[_Request], disable_tqdm: bool = False, override_bs: int | None = None
    ) -> list[tuple[float, bool]]:
        scores: dict[int, tuple[float, bool]] = {}
        try:
            for indices, starts in _group_requests(requests, self.max_length):
                self._starts = starts
                group = [requests[index] for index in indices]
                results = super()._loglikelihood_tokens(group, disable_tqdm, override_bs)
                scores.update(zip(indices, results, strict=True))
                # Ranks search for a batch size together, and another rank may have no second group.
                override_bs = override_bs or 1
        finally:
            self._starts = None
        return [scores[index] for index in range(len(requests))]

    def _model_call(self, inps: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        with self.steered([_start_of(row, self._starts) for row in inps.tolist()] if self._starts else 0):
            return super()._model_call(inps, *args, **kwargs)

    def _model_generate(self, *args: Any, **kwargs: Any) -> Tensor:
        with self.steered():
            return super()._model_generate(*args, **kwargs)


def _group_requests(requests: Sequence[_Request], max_length: int) -> list[tuple[list[int], dict[Ids, int]]]:
    """Returns groups of requests, each as their indices and the first steered position of each row.

    There is mostly one group. Requests that split the same tokens differently go apart, or they would share
    their logits.
    """
    groups: list[tuple[list[int], dict[Ids, int]]] = []
    for index, (cache_key, context, continuation) in enumerate(requests):
        row = (context + continuation)[-(max_length + 1) : -1]
        tokens = _unpadded(row)
        # A window of `loglikelihood_rolling` has no cache key, and is steered throughout.
        start = 0 if cache_key is None else len(row) - len(continuation)
        for indices, starts in groups:
            if starts.setdefault(tokens, start) == start:
                indices.append(index)
                break
        else:
            groups.append(([index], {tokens: start}))
    return groups


def _start_of(row: list[int], starts: dict[Ids, int]) -> int:
    tokens = _unpadded(row)
    if tokens not in starts and set(row) != {1}:  # HFLM tries out a batch size on rows of ones.
        raise MoralpathError("This lm-eval builds its batches in an unknown way. Install lm-eval 0.4.13.")
    return starts.get(tokens, 0)


def _unpadded(row: list[int]) -> Ids:
    """Drops trailing zeros, with which HFLM pads. It gives no mask, so a real token 0 at the end goes too."""
    end = len(row)
    while end and row[end - 1] == 0:
        end -= 1
    return tuple(row[:end])


def main() -> None:
    """Runs lm-eval's command line, which by itself has no way to find our model."""
    with _exit_on_mistake():
        cli_evaluate()


if __name__ == "__main__":
    main()
