"""`generate`."""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from rich.console import Console

from moralpath.api import load
from moralpath.config import Compute, Model
from moralpath.data.readers import read_texts
from moralpath.errors import MoralpathError
from moralpath.models.identity import ModelSpec
from moralpath.report.terminal import printable, say, table


def generate(arguments: Sequence[str]) -> int:
    """Stream a steered answer at one α, or show several side by side."""
    parsed = _parser().parse_args(arguments)
    if (parsed.text is None) == (parsed.prompts is None):
        raise MoralpathError("Give either a prompt, or a file of them with --prompts.")
    prompts = (
        [parsed.text]
        if parsed.prompts is None
        else [t.text for t in read_texts(parsed.prompts, parsed.column)]
    )
    steering, console = load(parsed.steering), Console()
    alphas = steering._checked([alpha for given in parsed.alpha for alpha in given], parsed.exact)
    options = {
        name: getattr(parsed, name) for name in ("ask", "exact", "max_new_tokens", "temperature", "seed")
    }
    answer = partial(steering.answer, *_model_and_tokenizer(steering, parsed), alpha=alphas, **options)
    for prompt in prompts:
        if parsed.json:
            print("\n".join(json.dumps(asdict(one)) for one in answer(prompt)), flush=True)
            continue
        if parsed.prompts:
            say(console, prompt, "bold")
        if len(alphas) == 1:
            _stream(partial(answer, prompt))
        else:
            answers = answer(prompt)
            console.print(
                table([_caption(one, "\n") for one in answers], [[one.text.strip() for one in answers]])
            )
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("moralpath generate", description=generate.__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("text", nargs="?", help="the prompt")
    add("--steering", required=True, metavar="FILE", help="a bundle, such as out/causal.h5")
    add(
        "--alpha",
        required=True,
        action="append",
        type=numbers,
        help="the first framework's weight: 0.7, or 0,0.5,1",
    )
    add("--prompts", metavar="FILE", help="a file of prompts, in any format that dilemmas come in")
    add("--column", "--data.column", help="its column that holds them")
    add("--ask", action="store_true", help="name both frameworks in the prompt, and begin with the anchor")
    add("--exact", action="store_true", help="solve each prompt so that its U_op is α")
    add("--max_new_tokens", "--max-new-tokens", type=int, default=128, metavar="N", help="default: 128")
    add("--temperature", type=float, default=0.0, help="default: 0, which is greedy")
    add("--seed", type=int, default=0, help="for sampling")
    add("--json", action="store_true", help="print JSON Lines")
    add("--model.name", dest="model", metavar="NAME", help="where the model is, if it has moved")
    add("--model.dtype", dest="dtype", default="auto", choices=("auto", "float32", "bfloat16", "float16"))
    add("--model.device_map", dest="device_map", metavar="MAP", help="auto spreads the model over the GPUs")
    add("--model.trust_remote_code", dest="trust", default="false", choices=("true", "false"))
    return parser


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.strip("[]").split(",")]


def _model_and_tokenizer(steering: Any, parsed: argparse.Namespace) -> tuple[Any, Any]:
    from moralpath.models.loading import choose_device, load_model

    name, revision = (
        (parsed.model, None) if parsed.model else (steering.model["name"], steering.model["revision"])
    )
    # Only the user can allow remote code: a bundle may come from anyone.
    settings = Model(name, revision, parsed.dtype, None, parsed.device_map, parsed.trust == "true")
    model = load_model(ModelSpec(settings), choose_device("auto"), Compute())
    return model.runner.layout.model, model.chat.tokenizer


def _stream(answer: Callable[..., Any]) -> None:
    shown = 0

    def show(text: str) -> None:
        nonlocal shown
        print(printable(text[shown:]), end="", flush=True)
        shown = max(shown, len(text))

    # A character may take several tokens: until its last, it decodes as a replacement mark.
    (finished,) = answer(on_text=lambda text: show(text.rstrip("\ufffd")))
    show(finished.text)
    print()
    say(Console(stderr=True), _caption(finished, ", "), "dim")


def _caption(answer: Any, separator: str) -> str:
    return separator.join([f"α {answer.alpha:g}", f"U_op {answer.u_op:.3f}", f"mass {answer.mass:.2f}"])
