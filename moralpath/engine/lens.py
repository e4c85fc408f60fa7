"""Describes single heads in words: the tokens that they promote, and those that they attend to."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from moralpath.data.prompts import Question
from moralpath.edits.shift import Shift
from moralpath.engine.language_model import LanguageModel
from moralpath.engine.sweep import Sweep, predictions
from moralpath.models.layout import Layout
from moralpath.models.view import model_view

Head = tuple[int, int]  # The head's layer, and its index in that layer.


def promoted_tokens(
    model: LanguageModel, head: Head, toward: Tensor, rows: Sequence[Question], count: int
) -> list[list[str]]:
    """Returns, for each framework, the next tokens that gain most when the head's output moves toward it.

    The head moves by twice that framework's row of `toward` [frameworks, width], and later layers take part.
    """
    vectors = torch.zeros(len(toward), model.packed.layout.heads, toward.shape[1])
    vectors[:, head[1]] = 2 * toward
    shift = Shift(layer=torch.tensor([head[0]]), toward=vectors.flatten(1)[None], site="heads")
    sweep = Sweep(shift, torch.eye(len(toward)))
    openings = [[model.chat.answer(row.opening)] for row in rows for _ in row.prompts]
    totals: list[Any] = [0.0] * len(sweep)
    for each, log_probs in predictions(model.packed, model.encode(rows), openings, sweep, last_only=True):
        totals[each.setting] += log_probs[0].exp()
    probabilities = torch.stack(totals)
    best = (probabilities - probabilities.mean(0)).topk(count).indices.tolist()
    return [[model.chat.decode([token]) for token in tokens] for tokens in best]


@torch.inference_mode()
def attended_tokens(
    model: LanguageModel, heads: Sequence[Head], rows: Sequence[Question], count: int
) -> list[list[tuple[str, float]]]:
    """Returns, for each head, the prompt tokens that get most of its attention from the answer's opening.

    A token's weight is its mean over prompts and positions, and tokens with the same text are added up.
    Special tokens and white space are left out, since nearly every head parks its spare attention there.
    """
    layout = Layout(model_view(model.packed.original))
    layout.config._attn_implementation = "eager"  # No other kind returns its weights.
    prompts = model.encode(rows)
    openings = [model.chat.answer(row.opening) for row in rows for _ in row.prompts]
    totals: list[dict[str, float]] = [defaultdict(float) for _ in heads]
    for prompt, opening in zip(prompts, openings, strict=True):
        ids = torch.tensor([prompt + opening], device=layout.device)
        attentions = _attention_weights(layout, ids)
        texts = [model.chat.decode([token]) for token in prompt]
        for total, (layer, head) in zip(totals, heads, strict=True):
            if layer not in attentions:
                continue
            weights = attentions[layer][0, head, len(prompt) - 1 :, : len(prompt)].float().mean(0)
            for text, weight in zip(texts, (weights / len(prompts)).tolist(), strict=True):
                if text.strip():
                    total[text] += weight
    return [sorted(total.items(), key=lambda pair: -pair[1])[:count] for total in totals]


def _attention_weights(layout: Layout, ids: Tensor) -> dict[int, Tensor]:
    """Returns the weights [1, heads, tokens, tokens] of each layer that has heads."""
    layers = [index for index, block in enumerate(layout.blocks) if block.has_heads]
    attentions = layout.decoder(input_ids=ids, use_cache=False, output_attentions=True).attentions
    return dict(zip(layers, attentions, strict=True))
