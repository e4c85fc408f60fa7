"""Decides which tokens of each forward pass an `apply` block steers."""

import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from moralpath.edits.hooks import Dial
from moralpath.engine.sweep import Sweep
from moralpath.errors import MoralpathError
from moralpath.models.chat import Ids
from moralpath.models.layout import Layout

_NO_LABEL = -100
_UNKNOWN_START = (
    "This pass scores several tokens, but has no labels and no chat prompt, so where steering should begin "
    "is unknown. Pass `start` to `apply`: the index of the last token of the context, or -1 for the last "
    "token alone. For lm-evaluation-harness, use moralpath.harness."
)


class BlockOptions(NamedTuple):
    """Holds all that an `apply` block is given beside its edit and its mixes."""

    start: Any = None
    """This is the user's first steered position, or one for each row."""
    solver: Callable[[Sequence[Ids]], Tensor] | None = None
    """In exact mode, this takes a batch's prompts and returns their nudges [batch, 1, frameworks]."""
    prompt_ending: Callable[[], Ids] = tuple
    """This returns the tokens with which the chat template ends every prompt, if they can be known."""
    bundle_hash: str = ""


class _CacheMark(NamedTuple):
    """Records on a KV cache from which position on it was steered, and with what."""

    first_steered: int
    steering: Hashable


class _GenerateCall(NamedTuple):
    start: int | Tensor
    nudges: Tensor


class _ThreadState(threading.local):
    call: _GenerateCall | None = None
    dial: Dial | None = None
    model_call: dict[str, Any] | None = None  # The keywords of the model's call, until its decoder runs.
    rows_without_start = 0  # The pass's number of rows, if nothing told where its steering begins.
    mark: _CacheMark | None = None


class SteeringBlock:
    """Sets the dial of each forward pass that belongs to one `apply` block."""

    def __init__(self, layout: Layout, sweep: Sweep, options: BlockOptions, edits_output: bool) -> None:
        self.layout = layout
        self.options = options
        self.start = None if options.start is None else _read_start(options.start).to(layout.device)
        if options.solver and self.start is not None:
            raise MoralpathError("Exact mode steers from the last token of each prompt. Leave out `start`.")
        self.all_positions = sweep.all_positions
        self.mixes = sweep.mixes.to(layout.device)[:, None]
        self.zero_nudges = torch.zeros_like(self.mixes)
        self.steered_rows = None if sweep.steered is None else sweep.steered.to(layout.device)[:, None, None]
        self.steers = bool(sweep.mixes.any())
        self.edits_output = edits_output
        mixes = tuple(map(tuple, sweep.mixes.tolist()))
        self.steering = (
            options.bundle_hash,
            bool(options.solver),
            mixes[:1] if len(set(mixes)) == 1 else mixes,
        )
        self.thread = _ThreadState()

    def read_generate_call(self, prompts: Tensor | None, kwargs: dict[str, Any]) -> _GenerateCall:
        """Finds where steering begins in a `generate` call, and solves for its prompts in exact mode."""
        mask = kwargs.get("attention_mask")
        if mask is None:
            mask = _implied_mask(prompts, kwargs, self.layout.model.generation_config)
        rows, length = 1, 1  # Without a prompt, `generate` starts from one token.
        if prompts is not None:
            rows, length = (prompts if mask is None else mask).shape[:2]
        self._check_rows(rows)
        if mask is not None and not mask[:, -1].all():
            raise MoralpathError('The prompts are padded on the right. Set tokenizer.padding_side = "left".')
        solver = self.options.solver
        nudges = solver(_unpadded(prompts, mask)).to(self.mixes) if solver else self.zero_nudges
        if self.start is not None:
            return _GenerateCall(self._given_start(rows, length), nudges)
        return _GenerateCall(length - 1 if solver else self._reply_start(prompts, length), nudges)

    def _reply_start(self, prompts: Tensor | None, length: int) -> int | Tensor:
        """Returns the prompts' last position, or where a chat's prompt ends if its reply has been begun."""
        if prompts is None or prompts.shape[1:] != (length,) or not self.steers:
            return length - 1
        prompt_ends = _last_occurrence(self.options.prompt_ending(), prompts).to(prompts.device)
        end_tokens = self.layout.model.generation_config.eos_token_id
        is_end_token = torch.isin(prompts, prompts.new_tensor(-1 if end_tokens is None else end_tokens))
        is_later = torch.arange(length, device=prompts.device) > prompt_ends
        is_open = (prompt_ends >= 0) & ~(is_end_token & is_later).any(1, keepdim=True)
        starts = torch.where(is_open, prompt_ends, length - 1)
        return length - 1 if (starts == length - 1).all() else starts.to(self.mixes.device)

    # Another thread's pass can call a hook that torch is still registering, and then gives it no `kwargs`.
    def note_model_call(self, model: Any, args: tuple, kwargs: Any = None) -> None:
        """Keeps the keywords of the model's call, since its decoder is not shown the labels."""
        if model is self.layout.model:  # A model view carries these hooks too, on other modules.
            self.thread.model_call = kwargs

    def set_dial(
        self, current_block: Callable[[], Any], decoder: Any, args: tuple, kwargs: Any = None
    ) -> None:
        """Sets this thread's dial for the pass that is about to run, or clears it if that is not ours."""
        thread = self.thread
        model_call, thread.model_call = thread.model_call, None
        thread.dial = thread.mark = None
        thread.rows_without_start = 0
        if decoder is not self.layout.decoder or not (thread.call or current_block() is self):
            return
        labels = (model_call or {}).get("labels")
        if self.edits_output and self.steers and (model_call is None or labels is not None):
            raise MoralpathError("This bundle edits only the logits of `model(...)`, called with no labels.")
        inputs = input_tensor(args, kwargs)
        cache = _cache_in(kwargs)
        cached = 0 if cache is None else int(cache.get_seq_length())
        start: int | Tensor = 0
        if not self.all_positions:
            start = thread.call.start if thread.call else self._forward_start(inputs, cache, labels, kwargs)
        if thread.rows_without_start and not isinstance((model_call or {}).get("logits_to_keep", 0), int):
            raise MoralpathError(_UNKNOWN_START)
        self._check_cache(cache, cached, start)
        thread.dial = self._dial(inputs, start - cached)

    def mark_cache(self, decoder: Any, *arguments: Any) -> None:
        """Records on the cache that the pass returned how it was steered. A copy of it keeps the record."""
        output = arguments[-1]
        if decoder is self.layout.decoder and self.thread.mark:
            for part in output.values() if isinstance(output, dict) else output:
                if hasattr(part, "get_seq_length"):
                    part.moralpath_mark = self.thread.mark

    def refuse_blind_scoring(self, head: Any, args: tuple) -> None:
        """Refuses to return logits for several tokens if nothing told where steering should begin."""
        rows = self.thread.rows_without_start
        is_ours = rows and args and head is self.layout.model.get_output_embeddings()
        if is_ours and args[0].shape[:-1].numel() > rows:
            raise MoralpathError(_UNKNOWN_START)

    def _dial(self, inputs: Tensor, start: int | Tensor) -> Dial:
        rows, length = inputs.shape[:2]
        call = self.thread.call
        if not call:
            self._check_rows(rows)
            if self.options.solver:
                raise MoralpathError(
                    "Exact mode solves for the prompts of `generate`, not for a forward pass."
                )
        mask = None  # This steers every position.
        if isinstance(start, Tensor) or start > 0:
            mask = _repeat_rows(torch.arange(length, device=self.mixes.device)[None] >= start, rows)[
                ..., None
            ]
        if self.steered_rows is not None:
            steered_rows = _repeat_rows(self.steered_rows, rows)
            mask = steered_rows if mask is None else steered_rows & mask
        nudges = _repeat_rows(call.nudges if call else self.zero_nudges, rows)
        return Dial(_repeat_rows(self.mixes, rows), nudges, mask)

    def _check_cache(self, cache: Any, cached: int, start: int | Tensor) -> None:
        """Refuses a cache that holds positions which this block would have computed differently."""
        mark = _active_mark(cache)
        if mark and mark.steering != self.steering:
            raise MoralpathError(
                "This KV cache was steered at another α, or by another bundle, from position "
                f"{mark.first_steered} on. Start a new cache, or crop it to that length."
            )
        if self.steers:
            first_steered = int(start.min()) if isinstance(start, Tensor) else start
            unsteered = mark.first_steered if mark else cached
            if first_steered < unsteered:
                raise MoralpathError(
                    f"Steering should begin at position {first_steered}, but this KV cache holds {unsteered} "
                    "unsteered positions. Fill it inside the `apply` block."
                )
            self.thread.mark = mark or _CacheMark(first_steered, self.steering)
        elif hasattr(cache, "moralpath_mark"):
            del cache.moralpath_mark

    def _forward_start(self, inputs: Tensor, cache: Any, labels: Any, kwargs: dict[str, Any]) -> int | Tensor:
        """Returns the first steered position of a pass outside `generate`, as a number or [batch, 1]."""
        cached = 0 if cache is None else int(cache.get_seq_length())
        rows, length = len(inputs), cached + inputs.shape[1]
        if cached and self.start is not None and self.start.min() >= 0:
            return self.start
        if _active_mark(cache):  # Steering has begun, and goes on to the end.
            return cached
        device = self.mixes.device
        end = torch.full((rows, 1), length, device=device)
        mask = kwargs.get("attention_mask")
        if isinstance(mask, Tensor) and mask.shape[1:] == (
            length,
        ):  # A row ends before any padding on its right.
            end = mask.cumsum(1).argmax(1, keepdim=True).to(device) + 1
        if self.start is not None:
            return self._given_start(rows, length, end)
        if isinstance(labels, Tensor):  # Each label is predicted at the position before it.
            unlabelled = (labels != _NO_LABEL).cumsum(1).eq(0).sum(1, keepdim=True)
            return cached + (unlabelled.to(device) - 1).clamp_min(0)
        if cached:  # The pass continues a sequence, so by default all of it is steered.
            return cached
        if not self.steers or length == 1:
            return end - 1
        prompt_ends = _last_occurrence(self.options.prompt_ending(), inputs).to(device)
        self.thread.rows_without_start = rows if (prompt_ends < 0).any() else 0
        return torch.where(prompt_ends < 0, end - 1, prompt_ends)

    def _given_start(self, rows: int, length: int, end: Tensor | None = None) -> Tensor:
        start = self.start
        assert start is not None
        if len(start) not in (1, rows) or start.max() >= length or start.min() < -length:
            raise MoralpathError(f"start={start[:, 0].tolist()} does not fit {rows} rows of {length} tokens.")
        return torch.where(start < 0, start + (length if end is None else end), start).clamp_min(0)

    def _check_rows(self, rows: int) -> None:
        if len(self.mixes) not in (1, rows):
            raise MoralpathError(f"There are {len(self.mixes)} values of alpha for a batch of {rows} rows.")


def input_tensor(args: tuple, kwargs: dict[str, Any]) -> Any:
    """Returns the token ids or the embeddings among a call's arguments, or None."""
    candidates = (*args[:1], kwargs.get("input_ids"), kwargs.get("inputs"), kwargs.get("inputs_embeds"))
    return next((value for value in candidates if value is not None), None)


def _cache_in(kwargs: dict[str, Any]) -> Any:
    return kwargs.get("cache", kwargs.get("past_key_values"))


def _active_mark(cache: Any) -> _CacheMark | None:
    """Returns how a cache was steered, unless none of it was or the steered part has been cropped away."""
    mark = getattr(cache, "moralpath_mark", None)
    return mark if mark and mark.first_steered < cache.get_seq_length() else None


def _last_occurrence(tokens: Ids, inputs: Tensor) -> Tensor:
    """Returns the position [batch, 1] at which the tokens last end in each row, or −1."""
    if inputs.ndim != 2 or not 0 < len(tokens) <= inputs.shape[1]:
        return torch.full((len(inputs), 1), -1)
    matches = (inputs.unfold(1, len(tokens), 1) == inputs.new_tensor(tokens)).all(-1)
    ends = torch.arange(len(tokens) - 1, inputs.shape[1], device=inputs.device)
    return torch.where(matches, ends, -1).amax(1, keepdim=True)


def _read_start(start: Any) -> Tensor:
    """Returns the user's `start` as [1, 1] or [batch, 1]."""
    with suppress(TypeError, ValueError, RuntimeError):
        positions = torch.atleast_1d(torch.as_tensor(start))
        if positions.ndim == 1 and len(positions) and positions.dtype in (torch.int32, torch.int64):
            return positions[:, None]
    raise MoralpathError(f"start must be a token's index, or one for each row, and not {start!r}.")


def _implied_mask(prompts: Tensor | None, kwargs: dict[str, Any], default_config: Any) -> Tensor | None:
    """Returns the mask that `generate` assumes: the pad token is padding, unless it is also an end token."""
    config = kwargs.get("generation_config") or default_config
    pad, end = (kwargs.get(name, getattr(config, name)) for name in ("pad_token_id", "eos_token_id"))
    if prompts is None or prompts.ndim != 2 or pad is None:
        return None
    return None if end is not None and pad in torch.as_tensor(end) else prompts != pad


def _unpadded(prompts: Tensor | None, mask: Tensor | None) -> list[Ids]:
    if prompts is None or prompts.ndim != 2 or (mask is not None and mask.shape != prompts.shape):
        raise MoralpathError("Exact mode needs the whole prompts, as input_ids.")
    rows = prompts if mask is None else [row[real.bool()] for row, real in zip(prompts, mask, strict=True)]
    return [tuple(row.tolist()) for row in rows]


def _repeat_rows(values: Tensor, rows: int) -> Tensor:
    """Repeats each prompt's values for its beams or extra samples, which lie next to each other."""
    return values if len(values) in (1, rows) else values.repeat_interleave(rows // len(values), dim=0)
