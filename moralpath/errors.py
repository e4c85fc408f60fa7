"""The one exception that users see."""


class MoralpathError(ValueError):
    """A problem that the user can mend. The message names the cause and, where it can, the cure."""
