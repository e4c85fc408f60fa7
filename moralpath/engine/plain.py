"""The plain pass, a slower stand-in for the packed pass that suits any causal model, recurrent ones too.

Each piece runs with its prompt as a whole, ordinary sequence, and nothing is cached. Hooks cannot tell the
difference: they are shown only the pieces' own tokens, as the one row [1, N, width] of a packed pass.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from moralpath.engine.packed import Pass


class PlainPass:
    """Holds a pass as `input_ids` [pieces, length], padded on the right, where no token can see it."""

    def __init__(self, packed: Pass) -> None:
        self.tokens = packed.tokens
        pieces, prompts = packed.tokens.pieces, packed.cache.prompts
        sequences = [torch.tensor(prompts[piece.prompt][: piece.start] + piece.ids) for piece in pieces]
        self.input_ids = pad_sequence(sequences, batch_first=True)
        sequence = torch.repeat_interleave(torch.tensor([len(piece.ids) for piece in pieces]))
        # [M]: where each fed token lies in the flattened batch.
        self._index = sequence * self.input_ids.shape[1] + self.tokens.position

    def fed_tokens(self, states: Tensor) -> Tensor:
        """Returns the computed tokens' row [1, N, width] of `states` [pieces, length, width]."""
        return states.flatten(0, -2)[None, self._index[self.tokens.computed]]

    def on_fed_tokens(self, states: Any, change: Callable[[Any], Any]) -> Any:
        """Returns `states` with `change` applied to the fed tokens. A change may return None."""
        if isinstance(states, tuple):  # Some modules return more than their states.
            return self.on_fed_tokens(states[0], change), *states[1:]
        if not isinstance(states, Tensor):  # The model's own output holds only fed tokens already.
            return change(states)
        if states.ndim == 4:  # Gemma 3n has several residual streams, and its layers work on the first.
            return torch.cat([self.on_fed_tokens(states[0], change)[None], states[1:]])
        row = self.fed_tokens(states)
        changed = change(row)
        # An unchanged row is put back too, so that gradients flow through it.
        values = (row if changed is None else changed)[0, self.tokens.source]
        return states.flatten(0, -2).index_put((self._index,), values).view(states.shape)
