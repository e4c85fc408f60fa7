"""What a server refuses."""

from dataclasses import dataclass

from moralpath.errors import MoralpathError


@dataclass(frozen=True)
class Limits:
    """The sizes that a server allows."""

    request_bytes: int = 2**20
    """The body of a request."""
    prompt_tokens: int = 4096
    """A whole conversation."""
    answer_tokens: int = 1024
    """One answer."""
    batch: int = 32
    """Answers that are generated together."""
    queue: int = 128
    """Answers that are open, whether in the batch or waiting."""
    cache_tokens: int = 16384
    """The keys and values of all open answers. When they fill it, some answers wait."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 1 <= value <= 2**30:
                raise MoralpathError(f"--limits.{name} must be from 1 to {2**30}, not {value}.")
        if self.cache_tokens < self.prompt_tokens + self.answer_tokens:
            raise MoralpathError(
                "--limits.cache_tokens must hold --limits.prompt_tokens and --limits.answer_tokens together."
            )


class Refusal(MoralpathError):
    """A request that is not served, with the fields of OpenAI's error format."""

    def __init__(
        self, message: str, status: int = 400, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        kind = (
            "server_error"
            if status >= 500
            else "rate_limit_error"
            if status == 429
            else "invalid_request_error"
        )
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}
