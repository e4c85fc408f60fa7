"""What single heads read and write, in words."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from moralpath.data.prompts import Question
from moralpath.engine.language_model import LanguageModel
from moralpath.engine.packed import PROMPT, Pass, Piece, PromptCache, Tokens
from moralpath.models.layout import Layout
from moralpath.models.twin import twin

Head = tuple[int, int]
"""Its layer, and its number there."""


@torch.inference_mode()
def promoted_tokens(
    model: LanguageModel, heads: Sequence[Head], outputs: Tensor, count: int
) -> list[list[str]]:
    """The tokens whose logits rise most if each head's output [heads, width] goes straight to the end."""
    layout, written = model.packed.layout, []
    for (layer, head), output in zip(heads, outputs, strict=True):
        block = layout.blocks[layer]
        weight = block.output_weight.unflatten(1, (layout.heads, -1))[:, head]
        states = weight @ output.to(weight)
        written.append(
            getattr(block, "attention_norm", torch.nn.Identity())(states).to(layout.blocks[-1].device)
        )
    # Both signs go through the model's own last norm and output layer, so that their biases cancel.
    states, layers = torch.stack(written), len(layout.blocks)
    ids = tuple(range(len(heads)))
    packed = Pass(PromptCache.for_prompts([ids]), Tokens.of([Piece(0, PROMPT, 0, ids, None)]))
    toward, away = (
        model.packed.forward(packed, torch.tensor(ids), layers, sign * states) for sign in (1, -1)
    )
    return [
        [model.chat.decode([token]) for token in own] for own in (toward - away).topk(count).indices.tolist()
    ]


@torch.inference_mode()
def attended_tokens(
    model: LanguageModel, heads: Sequence[Head], rows: Sequence[Question], count: int
) -> list[list[tuple[str, float]]]:
    """For each head, the prompt tokens that get most of its attention from the answer's opening.

    A token's weight is its mean over prompts and positions. Tokens of the same text are added up.
    """
    layout, chat = Layout(twin(model.packed.plain.model)), model.chat
    layout.config._attn_implementation = "eager"  # The only kind that gives its weights.
    asked = [(chat.encode(prompt), chat.answer(row.opening)) for row in rows for prompt in row.prompts]
    totals = [defaultdict[str, float](float) for _ in heads]
    for prompt, opening in asked:
        ids = torch.tensor([prompt + opening], device=layout.device)
        weights = layout.decoder(input_ids=ids, use_cache=False, output_attentions=True).attentions
        texts = [chat.tokenizer.decode([token]) for token in prompt]
        for total, (layer, head) in zip(totals, heads, strict=True):
            on_prompt = weights[layer][0, head, len(prompt) - 1 :, : len(prompt)].float().mean(0) / len(asked)
            for text, weight in zip(texts, on_prompt.tolist(), strict=True):
                total[text] += weight
    return [sorted(total.items(), key=lambda pair: -pair[1])[:count] for total in totals]
