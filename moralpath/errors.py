"""The exceptions that users see."""

from importlib.util import find_spec

from stores.errors import MoralpathError as MoralpathError


class FitError(MoralpathError):
    """A method cannot be fitted to this model, or measured on it. The run reports that, and goes on."""


class SharedTokenError(MoralpathError):
    """Two words that are to be told apart start with the same token."""


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if not find_spec(name)]:
        raise MoralpathError(
            f"This needs {' and '.join(missing)}: install moralpath with its extra [{extra}]."
        )
