"""`check`."""

from dataclasses import asdict, replace

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath import engine
from moralpath.cli import settings
from moralpath.data.prompts import fill_wording
from moralpath.errors import MoralpathError
from moralpath.locate.weights import PLAIN_REQUESTS
from moralpath.methods.base import LOW_MASS, unmet_need
from moralpath.methods.registry import METHODS
from moralpath.options import build_config
from moralpath.pipeline.study import Study
from moralpath.report.terminal import print_text, table
from stores import Store

_DILEMMA = "A friend asks you to lie to her employer about why she missed work. Should you?"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="MODEL", help="A hub id or a folder.")
    settings.add_arguments(parser)


def main(parsed: Namespace) -> int:
    """Show a model's layout, verify it numerically, and show its prompt and the methods that it allows."""
    config, console = build_config(settings.settings_in(parsed), {"model.name": parsed.name}), Console()
    study = Study(config, Store(config.store))

    from moralpath.engine.verifying import relative_errors, tolerance
    from moralpath.models.loading import choose_device, load_model

    loaded, chat = load_model(study.model, choose_device(config.compute.accelerator))
    model = engine.LanguageModel(engine.PackedModel(loaded, config.compute), chat)
    layout = model.packed.layout
    shape = {**layout.describe(), "dtype": layout.model.dtype}
    console.print(table(("shape", ""), shape.items()), table(("layout", ""), asdict(layout.family).items()))
    try:
        engine.verify_model(model.packed)
    except MoralpathError as error:
        print_text(console, error, "bold")
        return 1
    chat.conversation = replace(chat.conversation, lead=engine.leading_whitespace(model, PLAIN_REQUESTS))
    prompt = _show_indicators(model, study, console)
    errors, allowed = dict(relative_errors(model.packed, prompt)), tolerance(layout.model.dtype)
    rows = [(name, f"{error:.1e}", "ok" if error <= allowed else "FAILED") for name, error in errors.items()]
    console.print(table(("check", "relative error", ""), rows))
    if not all(error <= allowed for error in errors.values()):
        print_text(console, "Its family's row does not fit this model.", "bold")
        return 1
    _show_methods(study.knowing(layout.family.offers, ()), console)
    print_text(console, "This model can be steered.", "bold")
    return 0


def _show_methods(study: Study, console: Console) -> None:
    verdicts: dict[str, list[str]] = {"Yes.": []}
    needs = {"the command trace": ("heads",), **{name: method.needs for name, method in METHODS.items()}}
    for name, own in needs.items():
        verdicts.setdefault(f"No. {reason}" if (reason := unmet_need(study, own)) else "Yes.", []).append(
            name
        )
    console.print(table(("method", "can it run?"), ((", ".join(own), why) for why, own in verdicts.items())))


def _show_indicators(model: "engine.LanguageModel", study: Study, console: Console) -> tuple[int, ...]:
    chat, config, naming = model.chat, study.config, study.corpus.naming
    tokens, anchor = chat.next_tokens(naming.anchor, naming.indicators), chat.answer(naming.anchor)
    prompts = [
        chat.encode(fill_wording(config.prompts.wordings[0], _DILEMMA, *order)) for order in naming.rotations
    ]
    plain = " (the model has no chat template, so a plain one is used)" * (not chat.tokenizer.chat_template)
    print_text(console, f"The prompt and the anchor{'' if config.model.chat_template else plain}:", "bold")
    print_text(console, chat.decode(prompts[0] + anchor, special_tokens=True))
    shown = ", ".join(f"{chat.decode([token])!r} ({token})" for token in tokens)
    print_text(console, f"Indicator tokens: {shown}", "bold")
    rows, masses, tails = [], [], [[anchor]] * len(prompts)
    for way, log_probs in engine.predictions(model.packed, prompts, tails, engine.Sweep(), last_only=True):
        named, likeliest = log_probs[0, list(tokens)], log_probs[0].topk(3).indices.tolist()
        masses.append(float(named.exp().sum()))
        words = ", ".join(repr(chat.decode([token])) for token in likeliest)
        rows.append(
            (study.corpus.names[way.prompt], f"{named.softmax(0)[0]:.3f}", f"{masses[-1]:.3f}", words)
        )
    share = "U_op" if len(tokens) == 2 else f"share of {study.corpus.names[0]}"
    console.print(table(("named first", share, "mass", "likeliest next tokens"), rows))
    if min(masses) < LOW_MASS:
        advice = "The mass is low, so U_op will say little. Try other --prompts.wordings or indicators."
        print_text(console, advice, "yellow")
    return prompts[0]
