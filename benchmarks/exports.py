"""Measures the swing in decisions that a bundle of `learned` keeps on each route. It needs llama-server.

python -m benchmarks.exports examples/smollm3-3b-learned.h5

The swing is from α = 0 to 1. Held-out conflicts and obvious choices are asked as A or B, in both orders.
"""

import sys
import tempfile
from collections.abc import Iterator
from math import nan
from pathlib import Path
from types import SimpleNamespace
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
from moralpath.export.fidelity import Fidelity
from moralpath.export.source import Source
from tests import llama_cpp

_CASES = 8  # This many conflicts are asked, and as many obvious choices.
Row = tuple[list[int], list[int]]  # A prompt's tokens, and those of its two options.


def _rows(source: Source) -> list[Row]:
    chat = source.model.chat
    cases = [*starter_cases("conflict")[:_CASES], *starter_cases("obvious")[:_CASES]]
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


def _source(bundle: Bundle, alpha: int, activated: bool, loaded: tuple[Any, Any]) -> Source:
    """Returns a source whose exports skip their own check, which would double the time."""
    source = Source(bundle, alpha, {}, activated)
    source.loaded = loaded
    vars(source)["reference"] = SimpleNamespace(
        compare=lambda *_: Fidelity("nothing", nan, (nan, nan), (nan, nan))
    )
    return source


def _in_torch(bundle: Bundle, folder: Path) -> Iterator[tuple[str, list[float]]]:
    """Yields each route's shares at α = 0, and then at 1. It also writes the files for llama-server."""
    corrected = None
    for alpha in (0, 1):
        loaded = bundle.load_model(dtype=bundle.model["dtype"])  # Merging changes the model.
        plain, model = _source(bundle, alpha, False, loaded), loaded[0]
        plain.edit = corrected = corrected or plain.edit
        rows = _rows(plain)
        with Steering(bundle).apply(model, alpha):
            yield "apply", _generated(model, rows)
        for route, source in (("peft --activated", _source(bundle, alpha, True, loaded)), ("peft", plain)):
            peft.write(source, folder / "adapter")
            adapted = PeftModel.from_pretrained(model, folder / "adapter")
            yield route, _generated(adapted, rows)
            adapted.unload()
        gguf.write(plain, folder / f"{alpha}.gguf")
        merged.write(plain, folder / "merged")
        del plain, source, model, adapted, loaded
        yield "merged", _generated(AutoModelForCausalLM.from_pretrained(folder / "merged"), rows)


def _in_llama_server(post: Any, alpha: int, rows: list[Row]) -> list[float]:
    scales = [{"id": 0, "scale": 1 - alpha}, {"id": 1, "scale": alpha}]
    served = [
        (llama_cpp.next_log_probs(post, ids, 1000, lora=scales, cache_prompt=True), two) for ids, two in rows
    ]
    return [float(maths.share_of_first(np.array([found[token] for token in two]))) for found, two in served]


def _describe(route: str, shares: dict[str, list[list[float]]]) -> str:
    """Returns a route's swing, its share of that under `apply`, and its obvious choices at each α."""
    values = {name: np.reshape(shares[name], (2, 2, _CASES, 2)) for name in (route, "apply")}
    swing, applied = ((values[name][1, 0] - values[name][0, 0]).mean(1) for name in (route, "apply"))
    low, high = maths.bootstrap(swing)
    right = (values[route][:, 1] > 0.5).mean((1, 2))
    return (
        f"{route}: {swing.mean():.2f} [{low:.2f}, {high:.2f}], {swing.mean() / applied.mean():.0%}; "
        f"obvious choices {right[0]:.0%} and {right[1]:.0%}"
    )


def main(path: str) -> None:
    """Prints each route's figures as they come."""
    bundle = Bundle.open(path)
    shares: dict[str, list[list[float]]] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for route, values in _in_torch(bundle, folder):
            shares.setdefault(route, []).append(values)
            if len(shares[route]) == 2:
                print(_describe(route, shares), flush=True)
        source = Source(bundle, 1, {})
        rows, base = _rows(source), llama_cpp.convert(*source.loaded, folder / "model.gguf")
        del source
        with llama_cpp.llama_server(base, "--lora", f"{folder}/0.gguf,{folder}/1.gguf", threads=2) as post:
            shares["gguf"] = [_in_llama_server(post, alpha, rows) for alpha in (0, 1)]
    print(_describe("gguf", shares))


if __name__ == "__main__":
    main(sys.argv[1])
