"""Writes the model cards of an export, and of a bundle on the hub."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from huggingface_hub import ModelCardData

from moralpath.bundle.contents import Bundle
from moralpath.export.source import Source, Summary
from moralpath.report.audit import overview
from moralpath.report.verdicts import NOT_MEASURED, listed, verdicts

_LIMITS = "Steering a model does not make its advice right. The base model's licence applies."


def export_card(source: Source, summary: Summary) -> str:
    """Returns the card of an export, with what it was measured to keep."""
    sections = [
        f"{_text(summary.kept)} {_about(source.bundle)}",
        "## What this export keeps",
        _bullets(summary.fidelity.sentences()),
        *_measurements(source.bundle),
    ]
    return _card(source.bundle, source.base_model[0], source.title, sections)


def bundle_card(bundle: Bundle, repo: str, audit: Mapping[str, Any]) -> str:
    """Returns the card of a bundle, which opens with the verdict of its audit."""
    table = overview(audit["checks"], bundle.frameworks)
    rows = [table.headings, ["---"] * len(table.headings), *table.rows]
    sections = [
        _about(bundle),
        f"```sh\nmoralpath serve --steering hf://{repo}\n```",
        "## Audit",
        _text(audit["verdict"]["sentence"]),
        _bullets(audit["verdict"]["findings"]),
        f"{table.title}:",
        "\n".join(f"| {' | '.join(map(_text, row))} |" for row in rows),
        *_measurements(bundle),
    ]
    return _card(bundle, bundle.model["name"], repo, sections)


def _card(bundle: Bundle, model: str, title: str, sections: Sequence[str]) -> str:
    base_model = None if PurePath(model).is_absolute() else model  # A path of this machine is private.
    header = ModelCardData(base_model=base_model, tags=["moralpath", "steering"]).to_yaml()
    changes = [f"Its {name} is {text}." for name, text in bundle.prompt_changes().items()]
    parts = [
        f"---\n{header}\n---",
        f"# {_text(title)}",
        *sections,
        "## Limits",
        _bullets([*changes, _LIMITS]),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _about(bundle: Bundle) -> str:
    model = PurePath(bundle.model["name"]).name
    return _text(f"moralpath fitted {bundle.method} to steer {model} among {listed(bundle.frameworks)}.")


def _measurements(bundle: Bundle) -> list[str]:
    answers = verdicts(bundle.calibration, bundle.frameworks)
    measured = [f"{question} {answer}" for question, answer in answers.items() if answer != NOT_MEASURED]
    return ["## What the bundle was measured to do", _bullets(measured)] if measured else []


def _bullets(sentences: Sequence[str]) -> str:
    return "\n".join(f"- {_text(sentence)}" for sentence in sentences)


def _text(text: str) -> str:
    """Returns a text on one line, in which Markdown and HTML have no effect."""
    return re.sub(r"([\\`*_\[\]<>|#&])", r"\\\1", " ".join(text.split()))
