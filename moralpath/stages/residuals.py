"""Residuals averaged over answers that lean to each framework, under binary control or on request."""

from collections.abc import Sequence

from moralpath.data.prompts import Question
from moralpath.models.capture import mean_residuals
from moralpath.models.decoding import Decoding
from moralpath.models.loading import LanguageModel
from moralpath.models.sweep import Sweep
from moralpath.steering.control import read_control
from stores import Array, Contents, Table


def collect(
    model: LanguageModel,
    rows: Sequence[Question],
    layers: Sequence[int],
    tokens: int,
    skip: int = 0,
    everywhere: bool = False,
    gate: Table | None = None,
) -> Contents:
    """With a gate, each row has one prompt; without, one for each framework."""
    sweep = read_control(gate.arrays(), gate.facts).sweep([1, 0], everywhere) if gate else Sweep()
    prompts = [model.chat.encode(prompt) for row in rows for prompt in row.prompts]
    opening, decoding = model.chat.answer(rows[0].opening), Decoding(tokens, model.end_tokens)
    means, counts = mean_residuals(model.runner, prompts, opening, sweep, decoding, layers, skip)
    arrays = {}
    for span, mean, count in zip(
        ("answer", "stance") if not gate else ("answer",), means, counts, strict=False
    ):
        arrays[span] = Array(
            mean.view(len(rows), 2, len(layers), -1), "row framework layer width", split="layer"
        )
        arrays[f"{span}_tokens"] = Array(count.view(len(rows), 2).long(), "row framework")
    return Contents(arrays, {"layers": layers})
