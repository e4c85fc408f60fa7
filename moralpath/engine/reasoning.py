"""Lets a steered model reason before it chooses, or advise in its own words.

With thinking on, both start in the model's thinking block. In shapes, P counts prompts and V settings.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from moralpath.data.prompts import Prompt, Question
from moralpath.engine.decoding import Decoding, Drafts
from moralpath.engine.language_model import LanguageModel
from moralpath.engine.options import AnswerOptions
from moralpath.engine.sweep import Sweep, batches
from moralpath.errors import MoralpathError
from moralpath.models.chat import Ids

_FORCED_TOKENS = 32  # This is room for all that is forced around the model's own words.
_MARKER_TOKENS = 8  # No marker that ends a thinking block has more.


@torch.inference_mode()
def reasoned_log_probs(
    model: LanguageModel, rows: Sequence[Question], sweep: Sweep, options: AnswerOptions
) -> tuple[Tensor, np.ndarray]:
    """Returns the options' log-probabilities [P, V, options] after the model's reasons, and those [P, V]."""
    chat = model.chat
    prompts = [prompt for row in rows for prompt in row.prompts]
    if not chat.thinking_block:
        prompts = [prompt._replace(after=prompt.after + options.request) for prompt in prompts]
    forks = [chat.fork(row.opening or options.conclusion, row.options) for row in rows for _ in row.prompts]
    log_probs, texts = [], []
    with model.packed.unrounded(token for _, option_tokens in forks for token in option_tokens):
        for drafts, thinking_tokens in _drafts(model, prompts, sweep, options):
            if chat.thinking_block:
                texts += _think(model, drafts, thinking_tokens)
            else:
                texts += _write(model, drafts, chat.answer(options.opening), options.tokens)
                drafts.force_all(chat.tokenize("\n\n"))
            openings, option_tokens = zip(*(forks[each.prompt] for each in drafts.continuations), strict=True)
            drafts.force(openings)
            logits = drafts.next_logits(drafts.continuations).float().cpu()
            log_probs.append(logits.log_softmax(-1).gather(1, torch.tensor(option_tokens)))
    shape = len(prompts), len(sweep)
    return torch.cat(log_probs).unflatten(0, shape), np.array(texts).reshape(shape)


@torch.inference_mode()
def free_answers(
    model: LanguageModel, rows: Sequence[Question], sweep: Sweep, options: AnswerOptions
) -> np.ndarray:
    """Returns the greedy answers [P, V] as text, without what the model thought before them."""
    prompts = [prompt for row in rows for prompt in row.prompts]
    texts = []
    for drafts, thinking_tokens in _drafts(model, prompts, sweep, options):
        if model.chat.thinking_block:
            _think(model, drafts, thinking_tokens)
        texts += _write(model, drafts, (), options.tokens)
    return np.array(texts).reshape(len(prompts), len(sweep))


def _drafts(
    model: LanguageModel, prompts: Sequence[Prompt], sweep: Sweep, options: AnswerOptions
) -> Iterator[tuple[Drafts, int]]:
    """Yields empty drafts for each batch, with the tokens of thinking that the context has room for."""
    encoded = [model.chat.encode(prompt, may_think=True) for prompt in prompts]
    spare = min(map(model.room_after, encoded)) - options.tokens - _FORCED_TOKENS
    if spare < 1:
        raise MoralpathError(
            f"A prompt and an answer of {options.tokens} tokens do not fit the model's context. Cut the "
            "longest dilemma, or ask for fewer tokens."
        )
    for batch in batches(model.packed, encoded, sweep):
        yield Drafts(batch, options.tokens), min(options.thinking_tokens, spare)


def _write(model: LanguageModel, drafts: Drafts, opening: Ids, max_tokens: int) -> list[str]:
    drafts.force_all(opening)
    answers = drafts.sample(Decoding(max_tokens, model.end_tokens))
    return [model.chat.decode([*opening, *ids]).strip() for ids in answers]


def _think(model: LanguageModel, drafts: Drafts, max_tokens: int) -> list[str]:
    """Lets the model think, closes each block that it left open, and returns its thoughts."""
    chat, block = model.chat, model.chat.thinking_block
    assert block

    def has_ended(ids: Sequence[int]) -> bool:
        return block.end in chat.decode(ids[-_MARKER_TOKENS:], special_tokens=True)

    drafts.force_all(chat.tokenize(block.opening))
    thoughts = drafts.sample(Decoding(max_tokens, model.end_tokens, finished=has_ended))
    after_end = block.closing.partition(block.end)[2]
    drafts.force([chat.tokenize(after_end if has_ended(ids) else block.closing) for ids in thoughts])
    return [chat.decode(ids).partition(block.end)[0].strip() for ids in thoughts]
