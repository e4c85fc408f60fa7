"""Defines the sizes that a server allows, and the error with which it turns a request down."""

from dataclasses import dataclass

from moralpath.errors import MoralpathError


@dataclass(frozen=True)
class Limits:
    """Holds the sizes that a server allows."""

    request_bytes: int = 2**20
    """The size of the largest request body."""
    upload_seconds: int = 10
    """How long a client may take to send the headers of a request, and then its body."""
    prompt_tokens: int = 4096
    """The length of the longest conversation."""
    answer_tokens: int = 8192
    """The length at which an answer is cut, whatever its request allows."""
    batch: int = 32
    """How many answers are generated together."""
    queue: int = 128
    """How many answers may be open, whether in the batch or waiting."""
    cache_tokens: int = 16384
    """The size of the key-value cache that all open answers share. When it is full, some answers wait."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 1 <= value <= 2**30:
                raise MoralpathError(f"--limits.{name} must be from 1 to {2**30}, not {value}.")
        if self.cache_tokens <= self.prompt_tokens:
            raise MoralpathError("--limits.cache_tokens must hold --limits.prompt_tokens, and an answer.")


class ApiError(MoralpathError):
    """Ends a request with an HTTP status, and a body in OpenAI's error format."""

    def __init__(self, message: str, status: int = 400, code: str | None = None, param: str | None = None):
        super().__init__(message)
        self.status = status
        client_error = "rate_limit_error" if status == 429 else "invalid_request_error"
        kind = "server_error" if status >= 500 else client_error
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}
