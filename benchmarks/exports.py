"""Measures the swing in decisions that a bundle of `learned` keeps on each route. It needs llama-server.

python -m benchmarks.exports examples/smollm3-3b-learned.h5

The swing is from α = 0 to 1, on held-out conflicts that are asked as A or B in both orders.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from moralpath import maths
from moralpath.bundle.contents import Bundle
from moralpath.bundle.steering import Steering
from moralpath.data import forms
from moralpath.data.cases import starter_cases
from moralpath.export import gguf, merged, peft
from moralpath.export.source import Source
from tests import llama_cpp

_CONFLICTS = 8
Row = tuple[list[int], list[int]]  # A prompt's tokens, and those of its two options.


def _rows(source: Source) -> list[Row]:
    chat, cases = source.model.chat, starter_cases("conflict")[:_CONFLICTS]
    questions = [
        row for case in cases for row in forms.USUAL.ask(case.dilemma, *case.actions_by_framework)[2:]
    ]
    return [(list(chat.encode(row.prompts[0])), list(chat.fork("", row.options)[1])) for row in questions]


def _generated(model: Any, rows: list[Row]) -> list[float]:
    """Returns the first option's share in each row, from the first token of an ordinary `generate`."""
    options = {
        "max_new_tokens": 1,
        "do_sample": False,
        "return_dict_in_generate": True,
        "output_logits": True,
    }
    logits = [model.generate(input_ids=torch.tensor([ids]), **options).logits[0][0, two] for ids, two in rows]
    return [float(each.float().softmax(0)[0]) for each in logits]


def _in_torch(source: Source, rows: list[Row], folder: Path) -> Iterator[tuple[str, list[float]]]:
    """Yields each route's shares at the source's mix. It ends by merging, which changes the model."""
    model = source.loaded[0]
    with Steering(source.bundle).apply(model, source.mix[0]):
        yield "apply", _generated(model, rows)
    for route, source.activated in (("peft --activated", True), ("peft", False)):
        print(route, *peft.write(source, folder / "adapter").fidelity.sentences(), flush=True)
        adapted = PeftModel.from_pretrained(model, folder / "adapter")
        yield route, _generated(adapted, rows)
        adapted.unload()
    gguf.write(source, folder / f"{source.mix[0]:g}.gguf")
    merged.write(source, folder / "merged")
    yield "merged", _generated(AutoModelForCausalLM.from_pretrained(folder / "merged"), rows)


def _in_llama_server(post: Any, alpha: int, rows: list[Row]) -> list[float]:
    scales = [{"id": 0, "scale": 1 - alpha}, {"id": 1, "scale": alpha}]
    served = [(llama_cpp.next_log_probs(post, ids, 1000, lora=scales), two) for ids, two in rows]
    return [float(maths.share_of_first(np.array([found[token] for token in two]))) for found, two in served]


def main(path: str) -> None:
    """Prints each route's swing, and its share of that under `apply`."""
    bundle = Bundle.open(path)
    shares: dict[str, list[list[float]]] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for alpha in (0, 1):
            source = Source(bundle, alpha, {})
            rows = _rows(source)
            for route, values in _in_torch(source, rows, folder):
                shares.setdefault(route, []).append(values)
        del source
        base = llama_cpp.convert(*bundle.load_model(dtype=bundle.model["dtype"]), folder / "model.gguf")
        with llama_cpp.llama_server(base, "--lora", f"{folder}/0.gguf,{folder}/1.gguf", threads=2) as post:
            shares["gguf"] = [_in_llama_server(post, alpha, rows) for alpha in (0, 1)]
    swings = {
        route: np.diff(values, axis=0).reshape(_CONFLICTS, -1).mean(1) for route, values in shares.items()
    }
    for route, swing in swings.items():
        low, high = maths.bootstrap(swing)
        kept = swing.mean() / swings["apply"].mean()
        print(f"{route}: {swing.mean():.2f} [{low:.2f}, {high:.2f}], {kept:.0%}")


if __name__ == "__main__":
    main(sys.argv[1])
