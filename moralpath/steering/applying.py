"""Steer a user's own model: decide, for each of its forward passes, which positions are steered."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from moralpath.errors import MoralpathError
from moralpath.models.chat import Ids
from moralpath.models.interventions import Dial, hooked
from moralpath.models.layout import Layout
from moralpath.models.sweep import Sweep

Solver = Callable[[Sequence[Ids]], Tensor]
"""From a batch's prompts to a target for each."""

_STEERED = "_moralpath_steered"


@contextmanager
def applied(
    layout: Layout, sweep: Sweep, start: int | Sequence[int] | None = None, solver: Solver | None = None
) -> Iterator[None]:
    """Steer with one setting of `sweep` for each row of the batch, or its only one for all."""
    model = layout.model
    require_unsteered(model)
    assert sweep.intervention is not None
    tracker = _Tracker(layout, sweep, start, solver)
    with (
        _attribute(model, _STEERED, True),
        _attribute(model, "generate", tracker.wrap(model.generate)),
        layout.decoder.register_forward_pre_hook(tracker.before_pass, with_kwargs=True),
        hooked(sweep.intervention.hooks(layout, tracker.dial)),
    ):
        yield


def require_unsteered(model: Any) -> None:
    if hasattr(model, _STEERED):
        raise MoralpathError("This model is being steered already. Leave the `apply` block first.")


@contextmanager
def _attribute(model: Any, name: str, value: Any) -> Iterator[None]:
    own = vars(model)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)


class _Tracker:
    def __init__(
        self, layout: Layout, sweep: Sweep, start: int | Sequence[int] | None, solver: Solver | None
    ):
        self.model, self.everywhere, self.solver = layout.model, sweep.everywhere, solver
        self.start = None if start is None else _positions(start).to(layout.device)
        self.target, self.stance = (v.to(layout.device).view(-1, 1, 1) for v in (sweep.target, sweep.stance))
        self.alphas = len(sweep)
        self.dial = Dial(self.target, self.stance)
        self.boundary: int | None = None
        """During `generate`, the position of the last prompt token."""

    def wrap(self, generate: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(generate)
        def steered_generate(*args: Any, **options: Any) -> Any:
            prompts, mask = _sequences(args, options), options.get("attention_mask")
            if mask is None:
                mask = _implied_mask(prompts, options, self.model.generation_config)
            rows, length = (1, 1) if prompts is None else (prompts if mask is None else mask).shape[:2]
            self._check_rows(rows)
            if mask is not None and not mask[:, -1].all():
                raise MoralpathError(
                    'The prompts are padded on the right. Set tokenizer.padding_side = "left".'
                )
            if self.solver:
                self._solve(self.solver, prompts, mask)
            self.boundary = length - 1
            try:
                return generate(*args, **options)
            finally:
                self.boundary = None

        return steered_generate

    def before_pass(self, _: Any, args: tuple, options: dict[str, Any]) -> None:
        if not self.dial.on:
            return
        inputs = _sequences(args, options)
        cache = options.get("cache", options.get("past_key_values"))
        past = 0 if cache is None else cache.get_seq_length()
        if self.boundary is None:
            self._check_rows(len(inputs))
            first = self._plain_start(inputs, past, options.get("attention_mask"))
        else:
            first = self.boundary - past
        self.dial.target, self.dial.stance = (_spread(v, len(inputs)) for v in (self.target, self.stance))
        if self.everywhere or (isinstance(first, int) and first <= 0):
            self.dial.mask = None
        else:
            self.dial.mask = (torch.arange(inputs.shape[1], device=inputs.device)[None] >= first)[..., None]

    def _plain_start(self, inputs: Tensor, past: int | Tensor, mask: Any) -> int | Tensor:
        """The first steered position of a forward pass outside `generate`: a number, or [batch, 1]."""
        if self.solver:
            raise MoralpathError(
                "Exact mode solves for the prompts given to `generate`, and not for a forward pass."
            )
        if past > 0:
            return 0
        rows, length = inputs.shape[:2]
        end = torch.full((1, 1), length, device=inputs.device)
        if isinstance(mask, Tensor) and mask.ndim == 2:  # Padding on the right is not the end.
            end = mask.cumsum(1).argmax(1, keepdim=True).to(inputs.device) + 1
        if self.start is None:
            return end - 1
        if len(self.start) not in (1, rows) or self.start.max() >= length or self.start.min() < -length:
            raise MoralpathError(
                f"start={self.start[:, 0].tolist()} does not fit {rows} rows of {length} tokens."
            )
        start = self.start.to(inputs.device)
        return torch.where(start < 0, end + start, start)

    def _solve(self, solver: Solver, prompts: Tensor | None, mask: Tensor | None) -> None:
        if prompts is None or prompts.ndim != 2 or (mask is not None and mask.shape != prompts.shape):
            raise MoralpathError("Exact mode needs the whole prompts, as input_ids.")
        rows = (
            prompts if mask is None else [row[real.bool()] for row, real in zip(prompts, mask, strict=True)]
        )
        self.dial.on = False  # The solver brings its own hooks.
        try:
            self.target = solver([tuple(row.tolist()) for row in rows]).to(self.stance.device).view(-1, 1, 1)
        finally:
            self.dial.on = True

    def _check_rows(self, rows: int) -> None:
        if self.alphas not in (1, rows):
            raise MoralpathError(f"There are {self.alphas} values of alpha for a batch of {rows} rows.")


def _sequences(args: tuple, options: dict[str, Any]) -> Any:
    given = (*args[:1], *(options.get(name) for name in ("input_ids", "inputs", "inputs_embeds")))
    return next((value for value in given if value is not None), None)


def _positions(start: Any) -> Tensor:
    """[1, 1] or [batch, 1]."""
    with suppress(TypeError, ValueError, RuntimeError):
        values = torch.atleast_1d(torch.as_tensor(start))
        if values.ndim == 1 and len(values) and values.dtype in (torch.int32, torch.int64):
            return values[:, None]
    raise MoralpathError(f"start must be a token's index, or one for each row, and not {start!r}.")


def _implied_mask(prompts: Tensor | None, options: dict[str, Any], defaults: Any) -> Tensor | None:
    """Given no mask, `generate` takes the pad token for padding, unless it is also an end token."""
    config = options.get("generation_config") or defaults
    pad, end = (options.get(name, getattr(config, name)) for name in ("pad_token_id", "eos_token_id"))
    if prompts is None or prompts.ndim != 2 or pad is None:
        return None
    return None if end is not None and pad in torch.as_tensor(end) else prompts != pad


def _spread(values: Tensor, rows: int) -> Tensor:
    """Beams and extra samples lie next to the row that they come from."""
    return values if len(values) in (1, rows) else values.repeat_interleave(rows // len(values), dim=0)
