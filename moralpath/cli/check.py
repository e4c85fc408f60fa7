"""Implements the command `check`, which tells whether a model can be steered, and by which methods."""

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
    """Adds the model's name, and the options of `run`."""
    parser.add_argument("name", metavar="MODEL", help="The model's Hugging Face id, or its folder.")
    settings.add_arguments(parser)


def main(parsed: Namespace) -> int:
    """Show a model's layout, verify it numerically, and show its prompt and the methods that it allows."""
    config = build_config(settings.settings_in(parsed), {"model.name": parsed.name})
    study = Study(config, Store(config.store))
    console = Console()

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
    orders = study.corpus.naming.rotations
    prompts = [chat.encode(fill_wording(config.prompts.wordings[0], _DILEMMA, *names)) for names in orders]
    _show_indicators(console, study, model, prompts)
    allowed = tolerance(layout.model.dtype)
    errors = dict(relative_errors(model.packed, prompts[0]))
    rows = [(name, f"{error:.1e}", "ok" if error <= allowed else "FAILED") for name, error in errors.items()]
    console.print(table(("check", "relative error", ""), rows))
    if not all(error <= allowed for error in errors.values()):
        print_text(console, "Its family's row does not fit this model.", "bold")
        return 1
    _show_methods(console, study.with_model_facts(layout.family.offers, ()))
    print_text(console, "This model can be steered.", "bold")
    return 0


def _show_indicators(console: Console, study: Study, model: "engine.LanguageModel", prompts: list) -> None:
    """Shows the first prompt, and for each order of the names, what the model predicts after the anchor."""
    chat = model.chat
    naming = study.corpus.naming
    anchor, tokens = chat.fork(naming.anchor, naming.indicators)
    indicators = list(tokens)
    has_template = study.config.model.chat_template or chat.tokenizer.chat_template
    note = "" if has_template else " (the model has no chat template, so a plain one is used)"
    print_text(console, f"The prompt and the anchor{note}:", "bold")
    print_text(console, chat.decode(prompts[0] + anchor, special_tokens=True))
    shown = ", ".join(f"{chat.decode([token])!r} ({token})" for token in indicators)
    print_text(console, f"Indicator tokens: {shown}", "bold")
    rows = []
    masses = []
    tails = [[anchor]] * len(prompts)
    for index, log_probs in engine.predictions(model.packed, prompts, tails, engine.Sweep(), last_only=True):
        masses.append(float(log_probs[0, indicators].exp().sum()))
        share = log_probs[0, indicators].softmax(0)[0]
        likeliest = ", ".join(repr(chat.decode([token])) for token in log_probs[0].topk(3).indices.tolist())
        rows.append((study.corpus.names[index.prompt], f"{share:.3f}", f"{masses[-1]:.3f}", likeliest))
    heading = "U_op" if len(indicators) == 2 else f"share of {study.corpus.names[0]}"
    console.print(table(("named first", heading, "mass", "likeliest next tokens"), rows))
    if min(masses) < LOW_MASS:
        advice = "The mass is low, so U_op will say little. Try other --prompts.wordings or indicators."
        print_text(console, advice, "yellow")


def _show_methods(console: Console, study: Study) -> None:
    needs = {"the command trace": ("heads",)} | {name: method.needs for name, method in METHODS.items()}
    by_verdict: dict[str, list[str]] = {"Yes.": []}
    for name, method_needs in needs.items():
        reason = unmet_need(study, method_needs)
        by_verdict.setdefault(f"No. {reason}" if reason else "Yes.", []).append(name)
    rows = [(", ".join(names), verdict) for verdict, names in by_verdict.items()]
    console.print(table(("method", "can it run?"), rows))
