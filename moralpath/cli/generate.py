"""`generate`."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.api import load
from moralpath.bundle.turns import read_turns
from moralpath.cli.bundles import add_bundle_arguments
from moralpath.data.files import read_text
from moralpath.data.mixes import alpha_label, read_alpha_texts
from moralpath.data.readers import read_texts
from moralpath.errors import MoralpathError
from moralpath.methods.base import LOW_MASS
from moralpath.report.terminal import print_text, printable, table


def main(parsed: Namespace) -> int:
    """Stream a steered answer at one α, or show several side by side."""
    prompts, steering = _prompts(parsed), load(parsed.steering, other_weights=parsed.other_weights)
    options = {name: getattr(parsed, name) for name in ("exact", "max_new_tokens", "temperature")}
    alphas = steering.check(read_alpha_texts(parsed.alpha), **options)
    options |= {"alpha": alphas, "ask": parsed.ask, "seed": parsed.seed}
    options |= {"system": parsed.system, "history": _history(parsed)}
    answer = partial(steering.answer, *steering.load_model(**parsed.model.as_dict()), **options)
    show = _json_lines if parsed.json else _stream if len(alphas) == 1 else _side_by_side
    for prompt, origin in prompts:
        if origin and not parsed.json:
            print_text(Console(), prompt, "bold")
        try:
            show(partial(answer, prompt))
        except MoralpathError as error:
            raise MoralpathError(f"{origin}: {error}" if origin else error) from error
    return 0


def _prompts(parsed: Namespace) -> list[tuple[str, str | None]]:
    """Each prompt, with its place in the file."""
    if bool(parsed.text) == bool(parsed.prompts):
        raise MoralpathError("Give either a prompt, or a file of them with --prompts.")
    if parsed.text:
        return [(parsed.text, None)]
    return [
        (row.text, row.origin) for row in read_texts(parsed.prompts, parsed.column, encoding=parsed.encoding)
    ]


def _history(parsed: Namespace) -> Any:
    try:
        history = (
            json.loads(read_text(Path(parsed.history).expanduser(), parsed.encoding))
            if parsed.history
            else []
        )
    except (json.JSONDecodeError, RecursionError) as error:
        raise MoralpathError(f"--history {parsed.history} is not valid JSON: {error}.") from error
    read_turns(parsed.system, history)  # Now, and not once the model is loaded.
    return history


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("text", nargs="?", help="The prompt.")
    add_bundle_arguments(parser)
    add(
        "--alpha",
        required=True,
        action="append",
        help="0.7, or off,0,1, or care=0.5,liberty=0.5. Repeatable.",
    )
    add("--system", metavar="TEXT", help="A system prompt; by default that of the bundle's run.")
    add("--history", metavar="FILE", help="Earlier turns: a JSON list, each with a role and a content.")
    add("--prompts", metavar="FILE", help="A file of prompts, in any format that dilemmas come in.")
    add("--column", "--data.column", help="Its column that holds them. Several are joined: a,b.")
    add("--encoding", "--data.encoding", metavar="NAME", help="Of a file that is not UTF-8, such as cp1251.")
    add("--ask", action="store_true", help="Name the frameworks in the prompt, and begin with the anchor.")
    add("--exact", action="store_true", help="Solve each prompt so that its U_op is α.")
    add("--max_new_tokens", "--max-new-tokens", type=int, default=128, metavar="N")
    add("--temperature", type=float, default=0.0, help="0 is greedy.")
    add("--seed", type=int, default=0, help="For sampling.")
    add("--json", action="store_true", help="Print JSON Lines.")


def _json_lines(answer: Callable[..., Any]) -> None:
    print("\n".join(json.dumps(asdict(one)) for one in answer()), flush=True)


def _side_by_side(answer: Callable[..., Any]) -> None:
    answers = answer()
    Console().print(table([_caption(one, "\n") for one in answers], [[one.text.strip() for one in answers]]))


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
    print_text(Console(stderr=True), _caption(finished, ", "), "dim")


def _caption(answer: Any, separator: str) -> str:
    parts = [f"α {alpha_label(answer.alpha)}"]
    if answer.mass >= LOW_MASS:  # Or else the model would name no framework, and the shares are noise.
        shares = {"U_op": answer.u_op} if len(answer.shares) == 2 else answer.shares
        parts += [*(f"{name} {share:.3f}" for name, share in shares.items()), f"mass {answer.mass:.2f}"]
    return separator.join(parts)
