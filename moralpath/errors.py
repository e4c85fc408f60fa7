"""Defines the exceptions that users see."""

from importlib.util import find_spec

from stores.errors import MoralpathError as MoralpathError


class FitError(MoralpathError):
    """Reports that one method cannot be fitted or measured on this model. The run goes on without it."""


class SharedTokenError(MoralpathError):
    """Reports that two words that must be told apart start with the same token."""


def require_extra(extra: str, *modules: str) -> None:
    """Raises an error that names the optional extra to install, if any of these modules is missing."""
    missing = " and ".join(name for name in modules if not find_spec(name))
    if missing:
        raise MoralpathError(f"This needs {missing}: install moralpath with its extra [{extra}].")
