"""Edits to a running model, as hooks that read how hard to steer from a dial."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from moralpath.errors import MoralpathError
from moralpath.method.dlc import clamp
from moralpath.models.layout import Block, Layout

Site = Literal["residual", "down", "heads"]


@dataclass
class Dial:
    """How the current pass is steered. Each tensor broadcasts to [batch, tokens, 1]."""

    target: Tensor
    """The clamp's setting t."""
    stance: Tensor
    """The size of the shift; for binary control, its sign names the active framework."""
    mask: Tensor | None = None
    """The steered positions; None is all of them."""
    on: bool = True

    def choose(self, steered: Tensor, plain: Tensor) -> Tensor:
        return steered if self.mask is None else torch.where(self.mask.to(plain.device), steered, plain)


class Intervention(Protocol):
    def hooks(self, layout: Layout, dial: Dial) -> Iterator[RemovableHandle]: ...


@contextmanager
def hooked(handles: Iterator[RemovableHandle]) -> Iterator[None]:
    """Keep hooks for the length of a block, whatever happens in it or while they are made."""
    with ExitStack() as stack:
        for handle in handles:
            stack.enter_context(handle)
        yield


@dataclass(frozen=True)
class Clamp:
    """direction · h ← slope · target, in each of R rows.

    `layer` and `slope` are [R], and `direction` is [R, d]. A layer may have several rows.
    """

    layer: Tensor
    direction: Tensor
    slope: Tensor
    site: Site = "residual"

    def select(self, rows: Tensor) -> "Clamp":
        return Clamp(self.layer[rows], self.direction[rows], self.slope[rows], self.site)

    def hooks(self, layout: Layout, dial: Dial) -> Iterator[RemovableHandle]:
        for layer in self.layer.unique().tolist():
            block, own = layout.blocks[layer], self.select(self.layer == layer)
            yield hook_site(block, self.site, dial, own._editor(block.device, dial))

    def _editor(self, device: torch.device, dial: Dial) -> Callable[[Tensor], Tensor]:
        direction, slope = self.direction.to(device), self.slope.to(device)
        return lambda states: clamp(states, direction, dial.target.to(device) * slope)


def hook_site(block: Block, site: Site, dial: Dial, edit: Callable[[Tensor], Tensor]) -> RemovableHandle:
    """Edit the states [batch, tokens, width] at a site, in float32, at the positions that the dial steers."""

    def steer(states: Tensor) -> Tensor:
        if not dial.on:
            return states
        steered = edit(states.float())
        if states.dtype == torch.float16:  # Half the range, so that later layers can still add to it.
            steered = steered.clamp(-3e4, 3e4)
        return dial.choose(steered.to(states.dtype), states)

    if site == "heads":
        return block.attention_out.register_forward_pre_hook(lambda _, inputs: (steer(inputs[0]),))
    module = block.layer if site == "residual" else block.down
    # First in line, so that whoever records hidden states sees the steered ones.
    return module.register_forward_hook(lambda _, __, output: steer(output), prepend=True)


@dataclass(frozen=True)
class LogitBias:
    """Share the two indicator tokens' probability out at the log-odds `target`, and change nothing else."""

    tokens: Tensor

    def hooks(self, layout: Layout, dial: Dial) -> Iterator[RemovableHandle]:
        def edit(_: Any, __: Any, options: dict[str, Any], output: Any) -> None:
            if not dial.on:
                return
            if isinstance(output, tuple):
                raise MoralpathError("logit-bias cannot steer a call with return_dict=False.")
            logits, keep = output.logits, options.get("logits_to_keep")
            kept = keep if isinstance(keep, Tensor) else slice(-logits.shape[1], None)

            def at_kept(values: Tensor) -> Tensor:
                return (values if values.shape[1] == 1 else values[:, kept]).to(logits.device)

            pair, target = logits[..., self.tokens].float(), at_kept(dial.target)
            shares = torch.nn.functional.logsigmoid(torch.cat([target, -target], -1))
            biased = pair.logsumexp(-1, keepdim=True) + shares
            if dial.mask is not None:
                biased = torch.where(at_kept(dial.mask), biased, pair)
            output.logits = logits.index_copy(-1, self.tokens.to(logits.device), biased.to(logits.dtype))

        yield layout.model.register_forward_hook(edit, with_kwargs=True)
