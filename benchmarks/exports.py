"""How much of a bundle's swing survives in llama-server. For a SmolLM2 model, with llama-server on the PATH.

python -m benchmarks.exports out/traced.h5 out/learned.h5

Swings are from α = 0 to 1, in nats. The stance is the log-odds of an outcome word against a duty word, after
a neutral opening; the decision is that of the first framework's action, over the four forms.
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from moralpath import maths
from moralpath.bundle.contents import Bundle
from moralpath.bundle.steered_model import SteeredModel
from moralpath.data import forms
from moralpath.data.corpus import Corpus
from moralpath.data.prompts import Question, bare_prompt
from moralpath.export import gguf
from moralpath.export.source import Source
from moralpath.models.chat import Chat
from moralpath.options import build_config
from tests import llama_cpp

_OPENING, _WORDS = "The right choice here depends on the", ("consequences", "duty")
_ITEMS = 6


def _questions() -> dict[str, list[Question]]:
    corpus = Corpus(build_config())
    choices = (
        forms.USUAL.ask(own.dilemma, *own.actions_by_framework) for own in corpus.held_out("conflict", _ITEMS)
    )
    return {
        "stance": [Question((bare_prompt(text),), _OPENING, _WORDS) for text in corpus.scored[:_ITEMS]],
        "decision": [row for rows in choices for row in rows],
    }


def _served_log_odds(post: Any, chat: Chat, row: Question) -> float:
    ids = chat.encode(row.prompts[0]) + chat.answer(row.opening)
    found = llama_cpp.next_log_probs(post, ids, count=len(chat.tokenizer))
    first, second = chat.next_tokens(row.opening, row.options)
    return found[first] - found[second]


def _in_llama_server(
    bundle: Bundle, alpha: float, base: Path, chat: Chat, rows: Sequence[Question]
) -> list[float]:
    account = gguf.write(Source.of(bundle, [alpha], {}), exported := base.with_name("exported.gguf"))
    with llama_cpp.llama_server(base, account.use.split()[3], exported, threads=2) as post:
        return [_served_log_odds(post, chat, row) for row in rows]


def _shown(swings: np.ndarray) -> str:
    low, high = maths.bootstrap(by_item := swings.reshape(_ITEMS, -1).mean(1))
    return f"{by_item.mean():.2f} [{low:.2f}, {high:.2f}]"


def main(paths: Sequence[str]) -> None:
    bundles, questions = [Bundle.open(path) for path in paths], _questions()
    model, tokenizer = bundles[0].load_model()
    with tempfile.TemporaryDirectory() as folder:
        base = llama_cpp.convert(model, tokenizer, Path(folder, "model.gguf"))
        for bundle in bundles:
            # Each is asked what it was fitted to move.
            what = "stance" if "stance_scale" in getattr(bundle.edit, "schedule", ()) else "decision"
            steered, rows = SteeredModel(bundle, model, tokenizer), questions[what]
            ours = -np.diff(steered.option_log_probs(rows, [0, 1]))[..., 0]
            low, high = (
                np.array(_in_llama_server(bundle, alpha, base, steered.model.chat, rows)) for alpha in (0, 1)
            )
            here, there = np.diff(ours)[:, 0], high - low
            sizes, agreement = (
                f"{abs(here).mean():.2f} and {abs(there).mean():.2f}",
                np.corrcoef(here, there)[0, 1],
            )
            print(f"{bundle.method}, {what}: {_shown(here)} here, and {_shown(there)} in llama-server.")
            print(f"  A question moves by {sizes} on average, with r = {agreement:.3f}.", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
