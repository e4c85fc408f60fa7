"""Chooses an answer's tokens, since transformers' batching shares one seed and has no `top_logprobs`."""

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import TopKLogitsWarper, TopPLogitsWarper

from moralpath.serve.limits import ApiError
from moralpath.serve.protocol import SamplingOptions

OVERFLOW = "The model overflowed. Serve it in bfloat16 or float32."
_GREEDY_BELOW = 1e-5  # Dividing by a lower temperature can overflow.


class Token(NamedTuple):
    """Holds a token and, on request, the steered model's log-probabilities before any sampling option."""

    id: int
    log_prob: float = 0.0
    likeliest: tuple["Token", ...] = ()


def scored_token(token: int, logits: Tensor, alternatives: int) -> Token:
    """Returns a token with its log-probability under float32 logits [vocabulary], and the likeliest ones."""
    if not logits.max().isfinite():
        raise ApiError(OVERFLOW, 500)
    log_probs = logits.log_softmax(-1).clamp_min(-9999)  # JSON has no infinity.
    values, tokens = log_probs.topk(alternatives)
    return Token(token, float(log_probs[token]), tuple(map(Token, tokens.tolist(), values.tolist())))


class Sampler:
    """Draws what `generate` draws for one prompt alone, after `torch.manual_seed(options.seed + index)`."""

    def __init__(self, options: SamplingOptions, device: torch.device, index: int = 0) -> None:
        self._options = options
        self._counts: Counter[int] = Counter()
        self._generator = torch.Generator(device).manual_seed((options.seed + index) % 2**64)

    def next_token(self, logits: Tensor) -> Token:
        """Chooses the next token from float32 logits [vocabulary]."""
        if not logits.max().isfinite():
            raise ApiError(OVERFLOW, 500)
        chosen = self._draw(self._add_biases(logits))
        self._counts[chosen] += 1
        if not (self._options.logprobs or self._options.top_logprobs):
            return Token(chosen)
        return scored_token(chosen, logits, self._options.top_logprobs)

    def _add_biases(self, logits: Tensor) -> Tensor:
        bias = dict(self._options.logit_bias)
        presence, frequency = self._options.presence_penalty, self._options.frequency_penalty
        if presence or frequency:
            for token, count in self._counts.items():
                bias[token] = bias.get(token, 0) - presence - count * frequency
        if not bias:
            return logits
        tokens = torch.tensor(list(bias), device=logits.device)
        return logits.index_add(0, tokens, logits.new_tensor(list(bias.values())))

    def _draw(self, logits: Tensor) -> int:
        if self._options.temperature < _GREEDY_BELOW:
            return int(logits.argmax())
        scores = logits[None] / self._options.temperature
        if self._options.top_k:
            scores = TopKLogitsWarper(self._options.top_k)(None, scores)
        if self._options.top_p < 1:
            scores = TopPLogitsWarper(self._options.top_p)(None, scores)
        return int(torch.multinomial(scores.softmax(-1), 1, generator=self._generator))
