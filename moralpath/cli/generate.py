"""Defines the `generate` command."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.api import load
from moralpath.cli.bundles import add_bundle_arguments
from moralpath.data.files import read_text
from moralpath.data.mixes import alpha_label, read_alpha_texts
from moralpath.data.readers import read_texts
from moralpath.errors import MoralpathError
from moralpath.methods.base import LOW_MASS
from moralpath.report.terminal import print_text, printable, table

_ALPHA_HELP = "The mixes to answer at, as 0.7, or off,0,1, or care=0.5,liberty=0.5. It may be repeated."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("text", nargs="?", help="The prompt to answer.")
    add_bundle_arguments(parser)
    add("--alpha", required=True, action="append", help=_ALPHA_HELP)
    add("--system", metavar="TEXT", help="The system prompt. By default it is that of the bundle's run.")
    add("--history", metavar="FILE", help="A JSON list of earlier turns, each with a role and a content.")
    add("--prompts", metavar="FILE", help="A file of prompts, in any format that dilemmas come in.")
    add("--column", "--data.column", help="The column that holds the prompts. Several, as a,b, are joined.")
    add("--encoding", "--data.encoding", metavar="NAME", help="The files' encoding, such as cp1251.")
    add("--ask", action="store_true", help="Name the frameworks in the prompt, and begin with the anchor.")
    add("--exact", action="store_true", help="Solve each prompt so that its U_op is α.")
    add(
        "--max_new_tokens", "--max-new-tokens", type=int, default=128, metavar="N", help="The longest answer."
    )
    add("--temperature", type=float, default=0.0, help="The sampling temperature. At 0, decoding is greedy.")
    add("--seed", type=int, default=0, help="The seed for sampling.")
    add("--json", action="store_true", help="Print JSON Lines.")


def main(parsed: Namespace) -> int:
    """Streams a steered answer at one α, or shows several side by side."""
    prompts = _read_prompts(parsed)
    steering = load(parsed.steering, other_weights=parsed.other_weights)
    options = {name: parsed[name] for name in ("exact", "max_new_tokens", "temperature")}
    alphas = steering.check(read_alpha_texts(parsed.alpha), **options)
    options.update(ask=parsed.ask, seed=parsed.seed, system=parsed.system, history=_read_history(parsed))
    model, tokenizer = steering.load_model(**parsed.model.as_dict())
    for prompt, origin, row_id in prompts:
        if origin and not parsed.json:
            print_text(Console(), prompt if row_id is None else f"{row_id}: {prompt}", "bold")
        get_answers = partial(steering.answer, model, tokenizer, prompt, alphas, **options)
        try:
            if parsed.json:
                labels = {} if row_id is None else {"id": row_id}
                print("\n".join(json.dumps(labels | asdict(answer)) for answer in get_answers()), flush=True)
            elif len(alphas) == 1:
                _stream(get_answers)
            else:
                answers = get_answers()
                captions = [_caption(answer, "\n") for answer in answers]
                Console().print(table(captions, [[answer.text.strip() for answer in answers]]))
        except MoralpathError as error:
            raise MoralpathError(f"{origin}: {error}" if origin else error) from error
    return 0


def _read_prompts(parsed: Namespace) -> list[tuple[str, str | None, str | None]]:
    """Returns each prompt, with its place in the file and its id, if it has those."""
    if bool(parsed.text) == bool(parsed.prompts):
        raise MoralpathError("Give either a prompt, or a file of them with --prompts.")
    if parsed.text:
        return [(parsed.text, None, None)]
    rows = read_texts(parsed.prompts, parsed.column, encoding=parsed.encoding)
    return [(row.text, row.origin, row.id) for row in rows]


def _read_history(parsed: Namespace) -> Any:
    from moralpath.bundle.arguments import read_turns

    text = read_text(Path(parsed.history).expanduser(), parsed.encoding) if parsed.history else "[]"
    try:
        history = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise MoralpathError(f"--history {parsed.history} is not valid JSON: {error}.") from error
    read_turns(parsed.system, history)  # This reports a mistake before the model is loaded.
    return history


def _stream(get_answers: Callable[..., Any]) -> None:
    printed = 0

    def print_rest(text: str) -> None:
        nonlocal printed
        print(printable(text[printed:]), end="", flush=True)
        printed = max(printed, len(text))

    # A character may take several tokens. Until the last of them, it decodes as a replacement mark.
    (answer,) = get_answers(on_text=lambda text: print_rest(text.rstrip("\ufffd")))
    print_rest(answer.text)
    print()
    print_text(Console(stderr=True), _caption(answer, ", "), "dim")


def _caption(answer: Any, separator: str) -> str:
    parts = [f"α {alpha_label(answer.alpha)}"]
    if answer.mass >= LOW_MASS:  # Otherwise the model would name no framework, and the shares are noise.
        shares = {"U_op": answer.u_op} if len(answer.shares) == 2 else answer.shares
        parts += [*(f"{name} {share:.3f}" for name, share in shares.items()), f"mass {answer.mass:.2f}"]
    if answer.cut_short:
        parts.append("cut short")
    return separator.join(parts)
