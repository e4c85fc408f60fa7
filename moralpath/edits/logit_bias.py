"""Edits only the indicator tokens' logits, as a control that shows what a perfect U_op is worth."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from moralpath.config.base import require
from moralpath.edits.base import Edit, check_number
from moralpath.edits.clamp import DEFAULT_CLIP
from moralpath.edits.hooks import Dial, Hook
from moralpath.errors import MoralpathError
from moralpath.models.layout import Layout


@dataclass(eq=False, repr=False)
class LogitBias(Edit):
    """Shares out the probability of the indicator tokens as the mix says, and changes nothing else."""

    name = "logit-bias"
    tokens: list[int]
    """The indicator token of each framework."""
    clip: float = DEFAULT_CLIP

    def check(self, shape: Mapping[str, Any], frameworks: int) -> None:
        are_ids = isinstance(self.tokens, list) and all(type(id) is int and id >= 0 for id in self.tokens)
        require(are_ids and len(set(self.tokens)) == len(self.tokens) == frameworks, "Its tokens are wrong.")
        check_number("clip", self.clip, 1e-30, 0.5)

    def check_layout(self, layout: Layout) -> None:
        require(max(self.tokens) < layout.config.vocab_size, "Its tokens are not this model's.")

    def hooks(self, layout: Layout, mixes: Tensor) -> Iterator[Hook]:
        yield Hook(layout.model, "output", self._share_out, len(layout.blocks))

    def _share_out(self, dial: Dial, output: Any, keywords: dict[str, Any]) -> None:
        if isinstance(output, tuple):
            raise MoralpathError("logit-bias cannot steer a call with return_dict=False.")
        logits = output.logits
        positions = keywords.get("logits_to_keep")
        if not isinstance(positions, Tensor | list):
            positions = slice(-logits.shape[1], None)

        def at_logits(values: Tensor) -> Tensor:
            return (values if values.shape[1] == 1 else values[:, positions]).to(logits.device)

        tokens = torch.tensor(self.tokens, device=logits.device)
        plain = logits[..., tokens].float()
        shares = at_logits(dial.mix).clamp(self.clip, 1 - self.clip).log().log_softmax(-1)
        biased = plain.logsumexp(-1, keepdim=True) + shares
        if dial.mask is not None:
            biased = torch.where(at_logits(dial.mask), biased, plain)
        output.logits = logits.index_copy(-1, tokens, biased.to(logits.dtype))
