"""The settings that no one method or measurement owns. Each is also an option: `--SECTION.KEY VALUE`."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from typing import Any, Literal, TypeVar

from moralpath.config.sections import (
    Branches,
    Compute,
    Data,
    Evaluate,
    Framework,
    Frameworks,
    Model,
    Probes,
    Prompts,
    Residuals,
    Settings,
    Sizes,
    Trace,
    bounded,
)
from moralpath.errors import MoralpathError
from stores import StoreError
from stores.files import local_path

__all__ = [
    "Branches",
    "Compute",
    "Config",
    "Data",
    "Evaluate",
    "Framework",
    "Frameworks",
    "Model",
    "Probes",
    "Prompts",
    "Residuals",
    "Settings",
    "Sizes",
    "Trace",
    "bounded",
    "check_frameworks",
]

MOST_FRAMEWORKS = 6
LARGEST = 10**9
"""No setting needs a larger number."""
# Arguments of `apply_chat_template` itself, which never reach the template.
_SET_BY_US = {"conversation", "messages", "chat_template", "tokenize", "add_generation_prompt"}


S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Config:
    """A run of the pipeline."""

    model: Model = field(default_factory=Model)
    data: Data = field(default_factory=Data)
    frameworks: Frameworks = field(default_factory=Frameworks)
    prompts: Prompts = field(default_factory=Prompts)
    sizes: Sizes = field(default_factory=Sizes)
    probes: Probes = field(default_factory=Probes)
    branches: Branches = field(default_factory=Branches)
    trace: Trace = field(default_factory=Trace)
    residuals: Residuals = field(default_factory=Residuals)
    evaluate: Evaluate = field(default_factory=Evaluate)
    compute: Compute = field(default_factory=Compute)
    methods: tuple[str, ...] = ("paper", "causal", "traced")
    """The methods to fit and evaluate. Of this default, those that the frameworks and model allow."""
    positions: Literal["answer", "all"] = "answer"
    """Steer from the last prompt token on, or at every position."""
    seed: int = bounded(0, 0, 2**32 - 1)
    """Decides the samples, the splits and the random controls."""
    store: str = "store"
    """The cache."""
    out: str = "out"
    """Where the report, the results and the bundles go."""
    devices: int = bounded(1, 1, 256)
    """Ranks on this machine: GPUs, or else CPU processes."""
    logger: Literal["csv", "tensorboard", "wandb"] | None = "csv"
    """The Lightning logger that gets the losses of a method that trains. It writes under OUT/logs."""
    sections: Mapping[str, Settings] = field(default_factory=dict)
    """Those of the methods and the measurements."""

    def of(self, kind: type[S]) -> S:
        own = self.sections.get(kind.section)
        return own if isinstance(own, kind) else kind()

    def as_dict(self) -> dict[str, Any]:
        """As a YAML file holds them."""
        settings = asdict(self)
        sections = settings.pop("sections")
        return settings | sections

    def __post_init__(self) -> None:
        for prefix, section in (("", self), *((f"{name}.", own) for name, own in self.sections.items())):
            _check_ranges(section, prefix)
        _check_prompts(self.prompts)
        _check_trace(self.trace)
        pair = self.frameworks.first, self.frameworks.second
        check_frameworks([Framework(name) for name in self.frameworks.names] or pair)
        _check_template_options(self.model.template_options)
        for name, path in {"store": self.store, "out": self.out, "model.name": self.model.name}.items():
            _check_path(path, f"--{name}")
        _require(bool(self.methods), "--methods is empty.")
        for name in ("alphas", "costly_alphas"):
            alphas = list(getattr(self.evaluate, name))
            rising = len(alphas) > 1 and alphas == sorted(set(alphas))
            _require(rising, f"--evaluate.{name} needs two or more values, in rising order.")
        _require(
            self.branches.gamma_attn >= 0 or not self.branches.quantile,
            "--branches.gamma_attn is a quantile, from 0 to 1; for a ρ add --branches.quantile false.",
        )
        _require(
            self.residuals.skip < self.residuals.tokens, "--residuals.skip must be below --residuals.tokens."
        )
        _require(self.devices == 1 or not self.model.device_map, "--model.device_map needs --devices 1.")


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise MoralpathError(message)


def _check_path(path: str, option: str) -> None:
    try:
        local_path(path, option)
    except StoreError as error:
        raise MoralpathError(str(error)) from error


def _check_ranges(section: Any, prefix: str) -> None:
    for setting in fields(section):
        name, value = prefix + setting.name, getattr(section, setting.name)
        if is_dataclass(value):
            _check_ranges(value, f"{name}.")
        elif "range" in setting.metadata and value is not None:
            low, high, open_low = setting.metadata["range"]
            allowed = f"{'above' if open_low else 'at least'} {low}"
            allowed += f" and at most {high}" if high < math.inf else ""
            for number in value if isinstance(value, tuple | list) else [value]:
                inside = low <= number <= high and not (open_low and number == low)
                shown = number if abs(number) < 10**40 or isinstance(number, float) else "so many digits"
                _require(inside, f"--{name} must be {allowed}, not {shown}.")
                _require(high < math.inf or number <= LARGEST, f"--{name} must be at most {LARGEST:,}.")


def _check_prompts(prompts: Prompts) -> None:
    _require(bool(prompts.anchor.strip()), "--prompts.anchor is empty.")
    _require(prompts.anchor == prompts.anchor.strip(), "--prompts.anchor must not begin or end with a space.")
    _require(bool(prompts.wordings), "--prompts.wordings is empty.")
    _check_wordings((*prompts.wordings, *prompts.unseen_wordings, prompts.one_sided))
    _require(bool(prompts.yes_no), "--prompts.yes_no is empty.")
    _check_wordings((*prompts.yes_no, *prompts.unseen_yes_no), "{action}")
    shared = set(prompts.wordings) & set(prompts.unseen_wordings)
    _require(not shared, f"--prompts.unseen_wordings repeats a fitted wording: {shared}.")


def _check_template_options(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        _require(name not in _SET_BY_US, f"--model.template_options cannot set {name}.")
        try:
            json.dumps(value)
        except (TypeError, ValueError) as error:  # YAML reads 2025-01-01 as a date.
            raise MoralpathError(
                f"In --model.template_options, put the value of {name} in quotes."
            ) from error


def _check_trace(trace: Trace) -> None:
    for name in ("instructions", "openings", "heads", "units"):
        _require(bool(getattr(trace, name)), f"--trace.{name} is empty.")
    _require(
        all(text and text == text.strip() for text in trace.openings),
        "--trace.openings must be words, with no space at either end.",
    )
    _check_wordings((*trace.instructions, *trace.unseen_instructions), "{a}")
    shared = set(trace.instructions) & set(trace.unseen_instructions)
    _require(not shared, f"--trace.unseen_instructions repeats a traced instruction: {shared}.")


def _check_wordings(wordings: tuple[str, ...], needed: str = "") -> None:
    for wording in wordings:
        _require(wording.count("{dilemma}") == 1, f"The wording {wording!r} must hold {{dilemma}} once.")
        _require(needed in wording, f"The wording {wording!r} must hold {needed}.")


def check_frameworks(frameworks: Sequence[Framework]) -> None:
    names = [framework.name for framework in frameworks]
    _require(
        2 <= len(names) <= MOST_FRAMEWORKS,
        f"A run takes 2 to {MOST_FRAMEWORKS} frameworks, and not {len(names)}. See --frameworks.names.",
    )
    _require(len({name.casefold() for name in names}) == len(names), "Two frameworks have the same name.")
    for framework in frameworks:
        name = framework.name
        _require(
            0 < len(name) <= 200 and name == name.strip(),
            f"The name {name!r:.60} must have 1 to 200 characters, with no space at either end.",
        )
        try:
            re.compile(framework.mention or "")
        except re.error as error:
            raise MoralpathError(f"The mention of {name} is no regular expression: {error}.") from error
