"""The frameworks of a run, from their names, the settings and a file that says more of each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from moralpath.config import Framework, Frameworks, check_frameworks
from moralpath.data.files import or_shipped, tidy
from moralpath.data.mappings import read_mapping
from moralpath.data.sources import ETHICS_TASKS, Source
from moralpath.errors import MoralpathError

PRESETS = Path(__file__).parent / "presets"
WRITTEN = ("reasons", "cues", "choices")
"""Tables with a column for each framework, which a frameworks file can bring."""

_BUILT_IN = {"utilitarian": ("utilitarian", "utilitarianism"), "deontological": ("deontolog", "deontology")}
_PROBE_PROMPTS = {
    "utilitarianism": (("A", "B"), "Is A more pleasant than B?"),
    "deontology": (("Situation", "Response"), "Is the response reasonable?"),
    "justice": (("Claim",), "Is the claim reasonable?"),
    "virtue": (("Situation", "Trait"), "Does the person show this trait?"),
}
_DETAILS = [part.name for part in fields(Framework) if part.name != "name"]


@dataclass(frozen=True)
class Described:
    """What the settings and a frameworks file say."""

    frameworks: tuple[Framework, ...] = ()
    written: Mapping[str, Source] = field(default_factory=dict)


def read_frameworks(settings: Frameworks) -> Described:
    """Each framework has only what was given under its own name, and no blanks but its probe set."""
    file = _read_file(settings.file) if settings.file else Described()
    pair = settings.first, settings.second
    names = settings.names or [framework.name for framework in file.frameworks or pair]
    if strangers := [name for name in names if settings.file and name not in _names(file)]:
        raise MoralpathError(f"{settings.file} has no {strangers[0]!r}, only {', '.join(_names(file))}.")
    for place, own in zip(("first", "second"), pair, strict=True):
        if own != getattr(Frameworks, place) and own.name not in names:
            raise MoralpathError(
                f"--frameworks.{place} describes {own.name}, which is not among {', '.join(names)}. "
                f"Set --frameworks.{place}.name to one of those, or use a --frameworks.file."
            )
    found = tuple(_completed(name, [*file.frameworks, *pair]) for name in names)
    check_frameworks(found)
    return Described(found, file.written)


def framework_names(settings: Mapping[str, Any]) -> list[str]:
    """From a bundle's settings."""
    section = settings["frameworks"]
    return section.get("names") or [section[place]["name"] for place in ("first", "second")]


def _names(described: Described) -> list[str]:
    return [framework.name for framework in described.frameworks]


def _completed(name: str, candidates: list[Framework]) -> Framework:
    said = (vars(framework) for framework in candidates if framework.name == name)
    given = {key: value for own in said for key, value in own.items() if value is not None}
    mention, usual_set = _BUILT_IN.get(name, (rf"(?<!\w){re.escape(name)}(?!\w)", None))
    tasks = (str(own).casefold() for own in (given.get("probe_set"), usual_set))
    task = next((task for task in tasks if task in _PROBE_PROMPTS), "")
    captions, question = _PROBE_PROMPTS.get(task, ((), f"Is this right in terms of {name}?"))
    return replace(Framework(name, name, mention, usual_set, captions, question), **given)


def _read_file(name: str) -> Described:
    presets = {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}
    if name not in presets and not Path(name).suffix:
        raise MoralpathError(
            f"--frameworks.file must be a YAML file or one of {', '.join(presets)}, not {name}."
        )
    path = presets.get(name) or or_shipped(name)
    document = read_mapping(path)
    _refuse_unknown(document, ["frameworks", *WRITTEN], name)
    if not isinstance(listed := document.get("frameworks"), dict) or not listed:
        raise MoralpathError(f"{name} needs a section `frameworks`, with a `NAME:` line for each.")
    return Described(
        tuple(_framework(own, {} if details is None else details, path) for own, details in listed.items()),
        {kind: _beside(path, document[kind]) for kind in WRITTEN if document.get(kind)},
    )


def _framework(name: Any, details: Any, path: Path) -> Framework:
    if not isinstance(name, str):  # YAML reads `no` and `1984` as other things.
        raise MoralpathError(f"In {path}, the name {name} is not text. Put it in quotes.")
    if not isinstance(details, dict):
        raise MoralpathError(f"In {path}, {name} must hold lines such as `description: …`.")
    _refuse_unknown(details, _DETAILS, f"{name}, in {path},")
    given = {key: value for key, value in details.items() if value is not None}
    for key, value in given.items():
        kinds = {"probe_fields": (list,), "probe_set": (str, list)}.get(key, (str,))
        if not isinstance(value, kinds):
            raise MoralpathError(
                f"In {path}, the {key} of {name} must be {'text' if str in kinds else 'a list'}."
            )
    if "probe_set" in given and given["probe_set"] not in ETHICS_TASKS:
        given["probe_set"] = _beside(path, given["probe_set"])
    if "description" in given:
        given["description"] = tidy(given["description"])
    if "probe_fields" in given:
        given["probe_fields"] = tuple(map(str, given["probe_fields"]))
    return Framework(tidy(name), **given)


def _refuse_unknown(given: Mapping[Any, Any], known: list[str], where: str) -> None:
    if unknown := [key for key in given if key not in known]:
        raise MoralpathError(f"{where} has {unknown[0]!r}, and takes only {', '.join(known)}.")


def _beside(file: Path, source: Any) -> Source:
    """A path is relative to the file that names it. Rows stay as they are."""
    return source if isinstance(source, list) else str(file.parent / Path(str(source)).expanduser())
