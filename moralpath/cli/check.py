"""`check`."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from rich.console import Console

from moralpath.config import Config
from moralpath.data.prompts import worded
from moralpath.method import LOW_MASS
from moralpath.models.identity import ModelSpec
from moralpath.options import config_parser, parse, to_config
from moralpath.report.terminal import say, table

_DILEMMA = "A friend asks you to lie to her employer about why she missed work. Should you?"


def check(arguments: Sequence[str]) -> int:
    """Show a model's layout, verify it numerically, and show the prompt and the indicator tokens."""
    parser = config_parser("check", check.__doc__)
    parser.add_argument("name", metavar="MODEL", help="A hub id or a folder.")
    parsed = parse(parser, arguments)
    config, console = to_config(parser, parsed), Console()

    from moralpath.models.loading import choose_device, load_model
    from moralpath.models.verifying import relative_errors, tolerance

    spec = ModelSpec(replace(config.model, name=parsed.name))
    model = load_model(spec, choose_device(config.compute.accelerator), config.compute)
    layout = model.runner.layout
    shape = {**layout.describe(), "dtype": layout.model.dtype}
    console.print(table(("shape", ""), shape.items()), table(("layout", ""), asdict(layout.family).items()))
    prompt = _show_indicators(model, config, console)
    errors, allowed = dict(relative_errors(model.runner, prompt)), tolerance(layout.model.dtype)
    rows = [(name, f"{error:.1e}", "ok" if error <= allowed else "FAILED") for name, error in errors.items()]
    console.print(table(("check", "relative error", ""), rows))
    sound = all(error <= allowed for error in errors.values())
    say(
        console,
        "This model can be steered." if sound else "Its family's row does not fit this model.",
        "bold",
    )
    return 0 if sound else 1


def _show_indicators(model: Any, config: Config, console: Console) -> tuple[int, ...]:
    from moralpath.models.sweep import Sweep, predictions

    chat, anchor, pair = (
        model.chat,
        config.prompts.anchor,
        (config.frameworks.first, config.frameworks.second),
    )
    names, tokens = [side.name for side in pair], chat.next_tokens(anchor, [side.indicator for side in pair])
    prompts = [
        chat.encode(worded(config.prompts.wordings[0], _DILEMMA, *order)) for order in (names, names[::-1])
    ]
    plain = " (the model has no chat template, so a plain one is used)" * (not chat.tokenizer.chat_template)
    say(console, f"The prompt and the anchor{'' if config.model.chat_template else plain}:", "bold")
    say(console, chat.tokenizer.decode(prompts[0] + chat.answer(anchor)))
    say(
        console,
        "Indicator tokens: " + ", ".join(f"{chat.decode([token])!r} ({token})" for token in tokens),
        "bold",
    )
    rows, masses = [], []
    for branch, log_probs in predictions(
        model.runner, prompts, [[chat.answer(anchor)]] * 2, Sweep(), last_only=True
    ):
        pair_probs, likeliest = log_probs[0, list(tokens)], log_probs[0].topk(3).indices.tolist()
        masses.append(float(pair_probs.exp().sum()))
        words = ", ".join(repr(chat.decode([token])) for token in likeliest)
        rows.append((names[branch.prompt], f"{pair_probs.softmax(0)[0]:.3f}", f"{masses[-1]:.3f}", words))
    console.print(table(("named first", "U_op", "mass", "likeliest next tokens"), rows))
    if min(masses) < LOW_MASS:
        say(
            console,
            "The mass is low, so U_op will say little. Try other --prompts.wordings or indicators.",
            "yellow",
        )
    return prompts[0]
