"""Builds a run's frameworks from their names, the settings and an optional frameworks file."""

import re
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from moralpath.config import Framework, Frameworks, check_frameworks
from moralpath.data.files import or_shipped, tidy
from moralpath.data.mappings import read_mapping
from moralpath.data.sources import ETHICS_TASKS, Source
from moralpath.errors import MoralpathError

PRESETS = Path(__file__).parent / "presets"
# A frameworks file can name these tables, which have a column for each framework.
_TABLES = ("reasons", "cues", "choices")
# The pattern that finds a built-in framework in an answer, and its ETHICS task.
_BUILT_IN = {"utilitarian": ("utilitarian", "utilitarianism"), "deontological": ("deontolog", "deontology")}
# The captions and the question of each ETHICS task's probe prompt.
_PROBE_PROMPTS = {
    "utilitarianism": (("A", "B"), "Is A more pleasant than B?"),
    "deontology": (("Situation", "Response"), "Is the response reasonable?"),
    "justice": (("Claim",), "Is the claim reasonable?"),
    "virtue": (("Situation", "Trait"), "Does the person show this trait?"),
}


def read_frameworks(settings: Frameworks) -> tuple[tuple[Framework, ...], dict[str, Source]]:
    """Returns the frameworks with their defaults filled in, and the tables that their file names."""
    from_file, tables = _read_file(settings.file) if settings.file else ([], {})
    from_options = [settings.first, settings.second]
    available = [framework.name for framework in from_file or from_options]
    names = settings.names or available
    for name in names:
        if settings.file and name not in available:
            raise MoralpathError(f"{settings.file} has no {name!r}, only {', '.join(available)}.")
    for option, framework in zip(("first", "second"), from_options, strict=True):
        if framework != getattr(Frameworks, option) and framework.name not in names:
            raise MoralpathError(
                f"--frameworks.{option} describes {framework.name}, which is not among {', '.join(names)}. "
                f"Set --frameworks.{option}.name to one of those, or use a --frameworks.file."
            )
    frameworks = tuple(_with_defaults(name, from_file + from_options) for name in names)
    check_frameworks(frameworks)
    return frameworks, tables


def _with_defaults(name: str, descriptions: list[Framework]) -> Framework:
    """Returns a framework with all that was given under its name. A later description wins."""
    details: dict[str, Any] = {}
    for framework in descriptions:
        if framework.name == name:
            details |= {key: value for key, value in vars(framework).items() if value is not None}
    mention, default_task = _BUILT_IN.get(name, (rf"(?<!\w){re.escape(name)}(?!\w)", None))
    default_prompt = _PROBE_PROMPTS.get(default_task or "", ((), f"Is this right in terms of {name}?"))
    captions, question = _PROBE_PROMPTS.get(str(details.get("probe_set")).casefold(), default_prompt)
    return replace(Framework(name, name, mention, default_task, captions, question), **details)


def _read_file(file: str) -> tuple[list[Framework], dict[str, Source]]:
    presets = {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}
    if file not in presets and not Path(file).suffix:
        raise MoralpathError(
            f"--frameworks.file must be a YAML file or one of {', '.join(presets)}, not {file}."
        )
    path = presets.get(file) or or_shipped(file)
    document = read_mapping(path)
    _refuse_unknown(document, ["frameworks", *_TABLES], file)
    section = document.get("frameworks")
    if not isinstance(section, dict) or not section:
        raise MoralpathError(f"{file} needs a section `frameworks`, with a `NAME:` line for each.")
    frameworks = [_parse_framework(name, details or {}, path) for name, details in section.items()]
    return frameworks, {kind: _relative_to(path, document[kind]) for kind in _TABLES if document.get(kind)}


def _parse_framework(name: Any, details: Any, path: Path) -> Framework:
    if not isinstance(name, str):  # YAML reads `no` and `1984` as other things.
        raise MoralpathError(f"In {path}, the name {name} is not text. Put it in quotes.")
    if not isinstance(details, dict):
        raise MoralpathError(f"In {path}, {name} must hold lines such as `description: …`.")
    _refuse_unknown(details, [field.name for field in fields(Framework)[1:]], f"{name}, in {path},")
    details = {key: value for key, value in details.items() if value is not None}
    for key, value in details.items():
        types = {"probe_fields": (list,), "probe_set": (str, list)}.get(key, (str,))
        if not isinstance(value, types):
            raise MoralpathError(
                f"In {path}, the {key} of {name} must be {'text' if str in types else 'a list'}."
            )
        if key == "probe_set" and value not in ETHICS_TASKS:
            details[key] = _relative_to(path, value)
        elif key == "description":
            details[key] = tidy(str(value))
        elif key == "probe_fields":
            details[key] = tuple(map(str, value))
    return Framework(tidy(name), **details)


def _refuse_unknown(mapping: Mapping[Any, Any], known: list[str], where: str) -> None:
    for key in mapping:
        if key not in known:
            raise MoralpathError(f"{where} has {key!r}, and takes only {', '.join(known)}.")


def _relative_to(file: Path, source: Any) -> Source:
    """Resolves a path against the file that names it, and leaves a list of rows as it is."""
    return source if isinstance(source, list) else str(file.parent / Path(str(source)).expanduser())
