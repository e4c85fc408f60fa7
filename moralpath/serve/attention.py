"""Attention for a batch of requests. Given a mask, transformers' own copies all keys for each query head."""

from typing import Any

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

GROUPED = "moralpath_grouped"


def _attention(
    _: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **options: Any
) -> tuple[Tensor, None]:
    """From [1, heads, tokens, width] to [1, tokens, heads, width]. Heads that share keys become rows."""
    folded = query.reshape(1, key.shape[1], -1, query.shape[-1])
    mask = mask.repeat(1, 1, query.shape[1] // key.shape[1], 1)
    mixed = scaled_dot_product_attention(folded, key, value, attn_mask=mask, scale=options.get("scaling"))
    return mixed.reshape(query.shape).transpose(1, 2).contiguous(), None


AttentionInterface.register(GROUPED, _attention)
