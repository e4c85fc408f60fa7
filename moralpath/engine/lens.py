"""What single heads read and write, in words."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from moralpath.data.prompts import Question
from moralpath.edits.shift import Shift
from moralpath.engine.language_model import LanguageModel
from moralpath.engine.sweep import Sweep, predictions
from moralpath.models.layout import Layout
from moralpath.models.twin import twin

Head = tuple[int, int]
"""Its layer, and its number there."""


def promoted_tokens(
    model: LanguageModel, head: Head, difference: Tensor, rows: Sequence[Question], count: int
) -> list[list[str]]:
    """The next tokens that gain most probability when `difference` [width] is added to the head's output, and
    those that gain most when it is taken away. The model's later layers take part, as they do in use."""
    vector = torch.zeros(model.packed.layout.heads, len(difference))
    vector[head[1]] = difference
    toward = torch.stack([vector, -vector]).flatten(1)
    shift = Shift(layer=torch.tensor([head[0]]), toward=toward[None], site="heads")
    openings = [[model.chat.answer(row.opening)] for row in rows for _ in row.prompts]
    found = predictions(
        model.packed, model.encode(rows), openings, Sweep(shift, torch.eye(2)), last_only=True
    )
    gain = torch.stack([(-1) ** way.setting * log_probs[0].exp() for way, log_probs in found]).sum(0)
    return [
        [model.chat.decode([token]) for token in own.topk(count).indices.tolist()] for own in (gain, -gain)
    ]


@torch.inference_mode()
def attended_tokens(
    model: LanguageModel, heads: Sequence[Head], rows: Sequence[Question], count: int
) -> list[list[tuple[str, float]]]:
    """For each head, the prompt tokens that get most of its attention from the answer's opening.

    A token's weight is its mean over prompts and positions. Tokens of the same text are added up. Special
    tokens and white space are left out, since nearly every head parks its spare attention there.
    """
    layout, chat = Layout(twin(model.packed.plain.model)), model.chat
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
