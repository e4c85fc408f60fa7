"""Defines the bodies of requests, which pydantic validates."""

import secrets
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from moralpath.serve.limits import ApiError

_LogitBias = dict[Annotated[int, Field(ge=0)], Annotated[float, Field(ge=-100, le=100, strict=True)]]
_Stop = Annotated[str, Field(max_length=256)]
_Text = Annotated[str, Field(pattern=r"\S")]


class _Body(BaseModel):
    # An unknown field is refused, since a request with a misspelt `alpha` would go unsteered.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_false_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        """Refuses `true` and "0_1" where a number belongs, both of which pydantic would take for 1."""
        is_number = cls.model_fields[str(info.field_name)].annotation in (int, float, int | None)
        if is_number and isinstance(value, bool | str):
            raise ValueError("it should be a number")
        return value

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value is not None}

    @classmethod
    def read(cls, body: bytes) -> Self:
        """Parses a JSON body, in which null means unset. The error names the first faulty field."""
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(str(part) for part in first["loc"] if "[" not in str(part))[:200]
            reason = "There is no such field" if first["type"] == "extra_forbidden" else first["msg"]
            raise ApiError(f"{field or 'The body'}: {reason}.", param=field or None) from error


class _TextPart(BaseModel):
    type: Literal["text"]
    text: str


class _Message(BaseModel):
    # Other fields, such as `name`, are ignored, since a client may send an answer back whole.
    role: Literal["system", "developer", "user", "assistant"]
    content: list[_TextPart] | str

    def as_turn(self) -> tuple[str, str]:
        """Returns the role and the text, as a chat template takes them."""
        role = "system" if self.role == "developer" else self.role
        if isinstance(self.content, str):
            return role, self.content
        return role, "\n".join(part.text for part in self.content)


class _StreamOptions(BaseModel):
    include_usage: bool | None = False


class _ResponseFormat(BaseModel):
    type: Literal["text"]


class SamplingOptions(_Body):
    """Holds the fields of a request that say how tokens are chosen and reported: OpenAI's, and `top_k`."""

    temperature: float = Field(1.0, ge=0, le=2)
    top_p: float = Field(1.0, ge=0, le=1)
    top_k: int = Field(0, ge=0, le=2**31)
    presence_penalty: float = Field(0.0, ge=-2, le=2)
    frequency_penalty: float = Field(0.0, ge=-2, le=2)
    logit_bias: _LogitBias = Field({}, max_length=1024)
    seed: int = Field(default_factory=lambda: secrets.randbits(63))
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)


class ChatRequest(SamplingOptions):
    """Holds OpenAI's request for a chat completion, with the extra field `alpha`."""

    model: str = Field(max_length=2000)
    messages: list[_Message] = Field(min_length=1, max_length=1000)
    alpha: Any = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    n: int = Field(1, ge=1, le=16)
    stop: Annotated[list[_Stop], Field(max_length=16)] | _Stop = []
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    # These are accepted only with values that do not change the answer.
    response_format: _ResponseFormat | None = None
    tools: list[Any] = Field([], max_length=0)
    tool_choice: Literal["none", "auto"] = "none"
    parallel_tool_calls: bool = False
    user: str = ""
    metadata: dict[str, Any] = {}
    store: bool = False


class ChoiceRequest(_Body):
    """Holds a dilemma and its two actions, to be asked as `evaluate` asks them."""

    model: str = Field(max_length=2000)
    dilemma: _Text
    options: list[_Text] = Field(min_length=2, max_length=2)
    alphas: list[Any] = Field(min_length=1, max_length=16)
