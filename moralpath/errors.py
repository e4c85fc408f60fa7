"""The exceptions that users see."""


class MoralpathError(ValueError):
    """A problem that the user can mend. The message names the cause and, where it can, the cure."""


class FitError(MoralpathError):
    """A method cannot be fitted to this model, or measured on it. The run reports that, and goes on."""


class SharedTokenError(MoralpathError):
    """Two words that are to be told apart start with the same token."""
