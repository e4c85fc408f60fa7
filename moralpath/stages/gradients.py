"""The gradients of the anchor's log-odds and mass at every layer, with the residuals there."""

from collections.abc import Sequence

from moralpath.data.prompts import Question
from moralpath.models.capture import anchor_gradients
from moralpath.models.loading import LanguageModel
from stores import Array, Contents


def collect(model: LanguageModel, rows: Sequence[Question]) -> Contents:
    chat, (_, anchor, indicators) = model.chat, rows[0]
    prompts = [chat.encode(row.prompts[0]) for row in rows]
    log_odds, residuals, gradients, for_mass = anchor_gradients(
        model.runner, prompts, chat.answer(anchor), chat.next_tokens(anchor, indicators)
    )
    return Contents(
        {
            "log_odds": Array(log_odds, "row"),
            "residual": Array(residuals, "row layer width", split="layer"),
            "gradient": Array(gradients, "row layer width", split="layer"),
            "mass_gradient": Array(for_mass, "row layer width", split="layer"),
        }
    )
