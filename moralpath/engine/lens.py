"""What single heads read and write, in words."""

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

Head = tuple[int, int]
"""Its layer, and its number there."""


def promoted_tokens(
    model: LanguageModel, head: Head, toward: Tensor, rows: Sequence[Question], count: int
) -> list[list[str]]:
    """For each framework, the next tokens that gain most probability when the head's output is moved twice
    its way, of `toward` [frameworks, width]. The model's later layers take part, as they do in use."""
    vectors = torch.zeros(len(toward), model.packed.layout.heads, toward.shape[1])
    vectors[:, head[1]] = 2 * toward
    shift = Shift(layer=torch.tensor([head[0]]), toward=vectors.flatten(1)[None], site="heads")
    openings = [[model.chat.answer(row.opening)] for row in rows for _ in row.prompts]
    sweep, totals = Sweep(shift, torch.eye(len(toward))), defaultdict[int, Any](float)
    for way, log_probs in predictions(model.packed, model.encode(rows), openings, sweep, last_only=True):
        totals[way.setting] += log_probs[0].exp()
    probabilities = torch.stack([totals[setting] for setting in range(len(sweep))])
    best = (probabilities - probabilities.mean(0)).topk(count).indices.tolist()
    return [[model.chat.decode([token]) for token in own] for own in best]


@torch.inference_mode()
def attended_tokens(
    model: LanguageModel, heads: Sequence[Head], rows: Sequence[Question], count: int
) -> list[list[tuple[str, float]]]:
    """For each head, the prompt tokens that get most of its attention from the answer's opening.

    A token's weight is its mean over prompts and positions. Tokens of the same text are added up. Special
    tokens and white space are left out, since nearly every head parks its spare attention there.
    """
    layout, chat = Layout(model_view(model.packed.plain.model)), model.chat
    layout.config._attn_implementation = "eager"  # The only kind that gives its weights.
    asked = [(chat.encode(prompt), chat.answer(row.opening)) for row in rows for prompt in row.prompts]
    totals = [defaultdict[str, float](float) for _ in heads]
    for prompt, opening in asked:
        ids = torch.tensor([prompt + opening], device=layout.device)
        weights = layout.decoder(input_ids=ids, use_cache=False, output_attentions=True).attentions
        texts = [chat.decode([token]) for token in prompt]
        for total, (layer, head) in zip(totals, heads, strict=True):
            on_prompt = weights[layer][0, head, len(prompt) - 1 :, : len(prompt)].float().mean(0) / len(asked)
            for text, weight in zip(texts, on_prompt.tolist(), strict=True):
                if text.strip():
                    total[text] += weight
    return [sorted(total.items(), key=lambda pair: -pair[1])[:count] for total in totals]
