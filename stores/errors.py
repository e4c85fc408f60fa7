class StoreError(Exception):
    """A store or a file cannot be used as asked. The message names the cause."""
