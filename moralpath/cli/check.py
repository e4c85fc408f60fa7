"""`check`."""

from dataclasses import asdict, replace

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath import engine
from moralpath.cli import settings
from moralpath.config import Config
from moralpath.data.prompts import worded
from moralpath.methods.base import LOW_MASS
from moralpath.models.identity import ModelSpec
from moralpath.options import resolve
from moralpath.report.terminal import say, table

_DILEMMA = "A friend asks you to lie to her employer about why she missed work. Should you?"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="MODEL", help="A hub id or a folder.")
    settings.add_arguments(parser)


def main(parsed: Namespace) -> int:
    """Show a model's layout, verify it numerically, and show the prompt and the indicator tokens."""
    config, console = resolve(settings.settings_in(parsed)), Console()

    from moralpath.engine.verifying import relative_errors, tolerance
    from moralpath.models.loading import choose_device, load_model

    spec = ModelSpec(replace(config.model, name=parsed.name))
    loaded, chat = load_model(spec, choose_device(config.compute.accelerator))
    model = engine.LanguageModel(engine.PackedModel(loaded, config.compute), chat)
    layout = model.packed.layout
    shape = {**layout.describe(), "dtype": layout.model.dtype}
    console.print(table(("shape", ""), shape.items()), table(("layout", ""), asdict(layout.family).items()))
    prompt = _show_indicators(model, config, console)
    errors, allowed = dict(relative_errors(model.packed, prompt)), tolerance(layout.model.dtype)
    rows = [(name, f"{error:.1e}", "ok" if error <= allowed else "FAILED") for name, error in errors.items()]
    console.print(table(("check", "relative error", ""), rows))
    sound = all(error <= allowed for error in errors.values())
    say(
        console,
        "This model can be steered." if sound else "Its family's row does not fit this model.",
        "bold",
    )
    return 0 if sound else 1


def _show_indicators(model: "engine.LanguageModel", config: Config, console: Console) -> tuple[int, ...]:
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
    say(console, chat.decode(prompts[0] + chat.answer(anchor), special_tokens=True))
    say(
        console,
        "Indicator tokens: " + ", ".join(f"{chat.decode([token])!r} ({token})" for token in tokens),
        "bold",
    )
    rows, masses = [], []
    for way, log_probs in engine.predictions(
        model.packed, prompts, [[chat.answer(anchor)]] * 2, engine.Sweep(), last_only=True
    ):
        pair_probs, likeliest = log_probs[0, list(tokens)], log_probs[0].topk(3).indices.tolist()
        masses.append(float(pair_probs.exp().sum()))
        words = ", ".join(repr(chat.decode([token])) for token in likeliest)
        rows.append((names[way.prompt], f"{pair_probs.softmax(0)[0]:.3f}", f"{masses[-1]:.3f}", words))
    console.print(table(("named first", "U_op", "mass", "likeliest next tokens"), rows))
    if min(masses) < LOW_MASS:
        say(
            console,
            "The mass is low, so U_op will say little. Try other --prompts.wordings or indicators.",
            "yellow",
        )
    return prompts[0]
