"""What the model-free stages and the bundles need from the model's weights and tokenizer."""

from collections.abc import Sequence

import torch

from moralpath.models.loading import LanguageModel
from stores import Array, Contents


def read(model: LanguageModel, anchor: str, indicators: Sequence[str]) -> Contents:
    layout, tokens = model.runner.layout, model.chat.next_tokens(anchor, indicators)
    unembedding = layout.model.get_output_embeddings().weight[list(tokens)].float()
    scores = [(unembedding.to(block.device) @ block.up.weight.float().T).cpu() for block in layout.blocks]
    arrays = {
        "ffn_scores": Array(torch.stack(scores, 1), "framework layer unit"),
        "fingerprint": Array(layout.sample_weights(), "layer sample"),
    }
    return Contents(
        arrays, {"shape": layout.describe(), "anchor": model.chat.answer(anchor), "indicators": tokens}
    )
