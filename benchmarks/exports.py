"""Measures how much of a SmolLM2 bundle's swing survives in llama-server, which must be on the PATH.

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
        forms.USUAL.ask(case.dilemma, *case.actions_by_framework)
        for case in corpus.held_out("conflict", _ITEMS)
    )
    return {
        "stance": [Question((bare_prompt(text),), _OPENING, _WORDS) for text in corpus.scored[:_ITEMS]],
        "decision": [row for rows in choices for row in rows],
    }


def _served_log_odds(post: Any, chat: Chat, row: Question) -> float:
    ids = chat.encode(row.prompts[0]) + chat.answer(row.opening)
    log_probs = llama_cpp.next_log_probs(post, ids, count=len(chat.tokenizer))
    first, second = chat.fork(row.opening, row.options)[1]
    return log_probs[first] - log_probs[second]


def _in_llama_server(
    bundle: Bundle, alpha: float, base: Path, chat: Chat, rows: Sequence[Question]
) -> list[float]:
    exported = base.with_name("exported.gguf")
    summary = gguf.write(Source(bundle, alpha, {}), exported)
    with llama_cpp.llama_server(base, summary.usage.split()[3], exported, threads=2) as post:
        return [_served_log_odds(post, chat, row) for row in rows]


def _mean_with_interval(swings: np.ndarray) -> str:
    by_item = swings.reshape(_ITEMS, -1).mean(1)
    low, high = maths.bootstrap(by_item)
    return f"{by_item.mean():.2f} [{low:.2f}, {high:.2f}]"


def main(paths: Sequence[str]) -> None:
    """Prints each bundle's swing under moralpath and under llama-server."""
    bundles = [Bundle.open(path) for path in paths]
    questions = _questions()
    model, tokenizer = bundles[0].load_model()
    with tempfile.TemporaryDirectory() as folder:
        base = llama_cpp.convert(model, tokenizer, Path(folder, "model.gguf"))
        for bundle in bundles:
            # Each is asked what it was fitted to move.
            kind = "stance" if "stance_scale" in getattr(bundle.edit, "schedule", ()) else "decision"
            rows = questions[kind]
            steered = SteeredModel(bundle, model, tokenizer)
            log_odds = -np.diff(steered.option_log_probs(rows, [0, 1]))[..., 0]
            low, high = (_in_llama_server(bundle, alpha, base, steered.model.chat, rows) for alpha in (0, 1))
            ours = np.diff(log_odds)[:, 0]
            theirs = np.subtract(high, low)
            swings = f"{_mean_with_interval(ours)} here, and {_mean_with_interval(theirs)} in llama-server"
            sizes = f"{abs(ours).mean():.2f} and {abs(theirs).mean():.2f}"
            correlation = np.corrcoef(ours, theirs)[0, 1]
            print(f"{bundle.method}, {kind}: {swings}.")
            print(f"  A question moves by {sizes} on average, with r = {correlation:.3f}.", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
