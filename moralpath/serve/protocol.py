"""The bodies of requests. An unknown field is refused, since a misspelt `alpha` would go unsteered."""

import secrets
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from moralpath.serve.limits import Refusal
from moralpath.serve.sampling import Sampling

_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Stop = Annotated[str, Field(max_length=256)]
_Text = Annotated[str, Field(pattern=r"\S")]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """Clients send null for what they leave unset."""
        return (
            {name: own for name, own in given.items() if own is not None}
            if isinstance(given, dict)
            else given
        )

    @classmethod
    def read(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(str(part) for part in first["loc"] if "[" not in str(part))[:200]
            reason = "There is no such field" if first["type"] == "extra_forbidden" else first["msg"]
            raise Refusal(f"{place or 'The body'}: {reason}.", param=place or None) from error


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class Message(BaseModel):
    """Its other fields, such as `name`, are ignored: a client may send an answer back whole."""

    role: Literal["system", "developer", "user", "assistant"]
    content: list[TextPart] | str

    @property
    def text(self) -> str:
        return (
            self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)
        )


class StreamOptions(BaseModel):
    include_usage: bool | None = False


class ResponseFormat(BaseModel):
    type: Literal["text"]


class ChatRequest(_Body):
    """OpenAI's chat completion, with `alpha` and `top_k`."""

    model: str = Field(max_length=2000)
    messages: list[Message] = Field(min_length=1, max_length=1000)
    alpha: Any = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    n: int = Field(1, ge=1, le=16)
    temperature: float = Field(1.0, ge=0, le=2)
    top_p: float = Field(1.0, ge=0, le=1)
    top_k: int = Field(0, ge=0, le=2**31)
    presence_penalty: _Penalty = 0.0
    frequency_penalty: _Penalty = 0.0
    logit_bias: dict[Annotated[int, Field(ge=0)], Annotated[float, Field(ge=-100, le=100)]] = Field(
        {}, max_length=1024
    )
    seed: int = Field(default_factory=lambda: secrets.randbits(63))
    stop: Annotated[list[_Stop], Field(max_length=16)] | _Stop = []
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    # These ask for nothing that changes an answer.
    response_format: ResponseFormat | None = None
    tools: list[Any] = Field([], max_length=0)
    tool_choice: Literal["none", "auto"] = "none"
    parallel_tool_calls: bool = False
    user: str = ""
    metadata: dict[str, Any] = {}
    store: bool = False

    @property
    def stop_strings(self) -> list[str]:
        return list(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop))

    @property
    def wants_log_probs(self) -> bool:
        return self.logprobs or self.top_logprobs > 0

    def sampling(self, choice: int) -> Sampling:
        """Each of the `n` answers takes the next seed."""
        return Sampling(
            self.temperature,
            self.top_p,
            self.top_k,
            self.presence_penalty,
            self.frequency_penalty,
            self.logit_bias,
            self.top_logprobs if self.wants_log_probs else None,
            self.seed + choice,
        )


class ChoiceRequest(_Body):
    """A dilemma with two actions, to ask as `evaluate` does."""

    model: str = Field(max_length=2000)
    dilemma: _Text
    options: list[_Text] = Field(min_length=2, max_length=2)
    alphas: list[Any] = Field(min_length=1, max_length=16)
