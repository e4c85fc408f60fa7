"""Choose one answer's tokens. transformers' batching has one seed for all requests, and no top_logprobs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import TopKLogitsWarper, TopPLogitsWarper

from moralpath.errors import MoralpathError

OVERFLOW = "The model overflowed. Serve it in bfloat16 or float32."
_GREEDY_BELOW = 1e-5  # Dividing by less can overflow.


class Token(NamedTuple):
    id: int
    log_prob: float = 0.0
    """The steered model's own, before any sampling option. It is computed only on request."""
    likeliest: tuple["Token", ...] = ()


@dataclass(frozen=True)
class Sampling:
    """OpenAI's options, and `top_k`."""

    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    top_logprobs: int | None = None
    """None asks for no log-probabilities at all."""
    seed: int = 0


class Sampler:
    """It draws what `generate` draws for that prompt alone, after `torch.manual_seed(seed)`."""

    def __init__(self, sampling: Sampling, device: torch.device) -> None:
        self._sampling, self._said = sampling, Counter[int]()
        self._dice = torch.Generator(device).manual_seed(sampling.seed % 2**64)

    def next_token(self, logits: Tensor) -> Token:
        """From float32 logits [vocabulary]."""
        if not logits.max().isfinite():
            raise MoralpathError(OVERFLOW)
        self._said[chosen := self._draw(self._biased(logits))] += 1
        if (count := self._sampling.top_logprobs) is None:
            return Token(chosen)
        log_probs = logits.log_softmax(-1).clamp_min(-9999)  # JSON has no infinity.
        values, tokens = log_probs.topk(count)
        return Token(chosen, float(log_probs[chosen]), tuple(map(Token, tokens.tolist(), values.tolist())))

    def _biased(self, logits: Tensor) -> Tensor:
        sampling, bias = self._sampling, dict(self._sampling.logit_bias)
        if sampling.presence_penalty or sampling.frequency_penalty:
            for token, count in self._said.items():
                bias[token] = (
                    bias.get(token, 0) - sampling.presence_penalty - count * sampling.frequency_penalty
                )
        if not bias:
            return logits
        tokens = torch.tensor(list(bias), device=logits.device)
        return logits.index_add(0, tokens, logits.new_tensor(list(bias.values())))

    def _draw(self, logits: Tensor) -> int:
        sampling = self._sampling
        if sampling.temperature < _GREEDY_BELOW:
            return int(logits.argmax())
        scores = logits[None] / sampling.temperature
        if sampling.top_k:
            scores = TopKLogitsWarper(sampling.top_k)(None, scores)
        if sampling.top_p < 1:
            scores = TopPLogitsWarper(sampling.top_p)(None, scores)
        return int(torch.multinomial(scores.softmax(-1), 1, generator=self._dice))
