"""Every head's output at the last token of each probe prompt."""

from collections.abc import Sequence

from moralpath.data.prompts import Prompt
from moralpath.models.capture import head_outputs
from moralpath.models.loading import LanguageModel
from stores import Array, Contents


def extract(model: LanguageModel, rows: Sequence[tuple[Prompt, float, str]]) -> Contents:
    prompts, labels, groups = zip(*rows, strict=True)
    heads = head_outputs(model.runner, [model.chat.encode(prompt) for prompt in prompts])
    return Contents(
        {
            "heads": Array(heads, "row layer head feature", split="layer"),
            "label": Array(labels, "row"),
            "group": Array(groups, "row"),
            "prompt": Array([prompt.text for prompt in prompts], "row"),
        }
    )
