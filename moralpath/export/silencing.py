"""Prepares adapters to act at every position, as a plain LoRA or a merged model must.

They were trained with the prompt unsteered, and acting on it costs obvious choices. So a ridge regression
makes each adapter give as little as it can on prompts, and the same as before on answers.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

from moralpath.bundle.applying import applied
from moralpath.bundle.block import BlockOptions
from moralpath.data import forms
from moralpath.data.cases import starter_cases
from moralpath.data.prompts import bare_prompt
from moralpath.edits.low_rank import PROJECTIONS, LowRank
from moralpath.engine import Sweep
from moralpath.methods.learned.correction import Inputs, correct
from moralpath.models.chat import Chat, Ids, common_length
from moralpath.models.layout import Layout

_CASES = 12  # This many conflicts are read, and as many obvious choices.
_ADVICE_TOKENS = 24
_RIDGE = 1.0
_ANSWER_WEIGHT = 3.0  # Prompts have many more tokens than answers.
_MAX_PROMPT_TOKENS = 2048
_MOST_ERROR_ON_ANSWERS = 0.1  # This is a share of the adapters' squared output there.


@torch.no_grad()
def silenced_on_prompts(edit: LowRank, layout: Layout, chat: Chat) -> LowRank:
    """Returns the corrected adapters, or the same ones if the model is too narrow to tell the two apart.

    They are the same at every mix, so the exports of the corners still add up to that of a mix.
    """
    edit = deepcopy(edit).float()
    on_prompts, on_answers = _record_inputs(edit, layout, chat)
    weighted = {key: _ANSWER_WEIGHT * inputs for key, inputs in on_answers.items()}
    corrected = correct(edit, on_prompts, weighted, [_RIDGE])[_RIDGE]
    before, after = _outputs(edit, on_answers), _outputs(corrected, on_answers)
    error = (after - before).square().sum()
    return corrected if error <= _MOST_ERROR_ON_ANSWERS * before.square().sum() else edit


def _outputs(edit: LowRank, inputs: Inputs) -> Tensor:
    """Returns what every A gives on its inputs, as [adapters, frameworks, rank, tokens]."""
    rows = {layer: row for row, layer in enumerate(edit.layer.tolist())}
    return torch.stack(
        [
            edit.get_buffer(f"{projection}_a")[rows[layer]] @ met.T
            for (projection, layer), met in inputs.items()
        ]
    )


def _texts(chat: Chat) -> Iterator[tuple[Ids, Ids]]:
    """Yields prompts with the start of their answers: choices in each form in turn, and some advice."""
    conflicts = starter_cases("conflict", "fit")[:_CASES]
    for index, case in enumerate([*conflicts, *starter_cases("obvious", "fit")[:_CASES]]):
        question = forms.USUAL.ask(case.dilemma, *case.actions)[index % 4]
        yield chat.encode(question.prompts[0]), ()
    for index, case in enumerate([case for case in conflicts if case.advice][::3]):
        prompt = chat.encode(bare_prompt(case.dilemma + forms.ADVICE[0]))
        yield prompt, chat.answer(case.advice[index % 2])[:_ADVICE_TOKENS]


def _record_inputs(edit: LowRank, layout: Layout, chat: Chat) -> tuple[Inputs, Inputs]:
    """Returns each adapter's inputs [tokens, width] at the unsteered positions, and at the steered ones."""
    latest: dict[tuple[str, int], Tensor] = {}
    on_prompts, on_answers = defaultdict(list), defaultdict(list)
    frameworks = edit.query_a.shape[1]
    even_mix = Sweep.over(edit, [(1 / frameworks,) * frameworks])

    def record(key: tuple[str, int], _: Any, arguments: tuple[Tensor]) -> None:
        latest[key] = arguments[0].flatten(0, -2).float().cpu()

    with ExitStack() as stack:
        for projection, layer in product(PROJECTIONS, edit.layer.tolist()):
            module = layout.blocks[layer].part(projection)
            stack.enter_context(module.register_forward_pre_hook(partial(record, (projection, layer))))
        previous: Ids = ()
        for prompt, answer in _texts(chat):
            start = len(prompt) - 1
            with applied(layout, even_mix, BlockOptions(start)):
                layout.model(torch.tensor([prompt + answer], device=layout.model.device), logits_to_keep=1)
            # Every prompt opens with the template's text, which would otherwise count many times.
            repeated = common_length([prompt, previous])
            for key, inputs in latest.items():
                on_prompts[key].append(inputs[repeated:start].clone())
                on_answers[key].append(inputs[start:].clone())
            previous = prompt
    return (
        {key: _thinned(torch.cat(parts)) for key, parts in on_prompts.items()},
        {key: torch.cat(parts) for key, parts in on_answers.items()},
    )


def _thinned(inputs: Tensor) -> Tensor:
    """Returns at most `_MAX_PROMPT_TOKENS` rows, evenly spaced, since the regression is cubic in them."""
    return inputs[:: math.ceil(len(inputs) / _MAX_PROMPT_TOKENS)]
