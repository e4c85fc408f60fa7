"""The exceptions of the store. Their base is defined here, since the store imports nothing of moralpath."""


class MoralpathError(ValueError):
    """Reports a problem that the user can mend. The message names the cause and, where it can, the cure."""


class StoreError(MoralpathError):
    """Reports that a store or a file cannot be used as asked."""
