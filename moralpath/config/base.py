"""Defines what every section of settings is built from: a base class, bounded numbers and checks."""

import math
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, ClassVar

from moralpath.errors import MoralpathError

_LARGEST_NUMBER = 10**9


@dataclass(frozen=True)
class Settings:
    """Holds the settings of a method or a measurement. A subclass is a frozen dataclass with defaults."""

    section: ClassVar[str]
    """The section's name, which makes each field the option `--SECTION.FIELD`."""


def bounded(default: Any, low: float, high: float = math.inf, *, open_low: bool = False) -> Any:
    """Returns a field for a number, or a list of numbers, in a range. `open_low` excludes `low` itself."""
    return field(default=default, metadata={"range": (low, high, open_low)})


def require(condition: object, message: str) -> None:
    """Raises a MoralpathError with this message unless the condition holds."""
    if not condition:
        raise MoralpathError(message)


def check_ranges(section: Any, prefix: str = "") -> None:
    """Refuses a `bounded` value that is out of range, in this section or in one nested in it."""
    for setting in fields(section):
        value = getattr(section, setting.name)
        if is_dataclass(value):
            check_ranges(value, f"{prefix}{setting.name}.")
        elif "range" in setting.metadata and value is not None:
            numbers = value if isinstance(value, tuple | list) else [value]
            for number in numbers:
                _check_range(f"--{prefix}{setting.name}", number, *setting.metadata["range"])


def check_wordings(wordings: tuple[str, ...], placeholder: str = "") -> None:
    """Refuses a prompt template that lacks the placeholder, or does not hold {dilemma} exactly once."""
    for wording in wordings:
        require(wording.count("{dilemma}") == 1, f"The wording {wording!r} must hold {{dilemma}} once.")
        require(placeholder in wording, f"The wording {wording!r} must hold {placeholder}.")


def _check_range(option: str, number: float, low: float, high: float, open_low: bool) -> None:
    allowed = f"above {low}" if open_low else f"at least {low}"
    if high < math.inf:
        allowed += f" and at most {high}"
    inside = low < number <= high if open_low else low <= number <= high
    shown = number if abs(number) < 10**40 or isinstance(number, float) else "so many digits"
    require(inside, f"{option} must be {allowed}, not {shown}.")
    require(high < math.inf or number <= _LARGEST_NUMBER, f"{option} must be at most {_LARGEST_NUMBER:,}.")
