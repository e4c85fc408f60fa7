"""Defines the bodies of requests, which pydantic validates."""

import secrets
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasChoices,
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


# Other servers' fields that would change the answer, each with the value at which it does not.
_UNSUPPORTED = {
    "repetition_penalty": 1,
    "repeat_penalty": 1,
    "min_p": 0,
    "best_of": 1,
    "suffix": "",
    "previous_response_id": "",
    "conversation": "",
    "background": False,
}


class _Body(BaseModel):
    # Clients send many fields that change nothing, such as `user`, so unknown ones are ignored.
    model_config = ConfigDict(allow_inf_nan=False)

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
    def _screen_fields(cls, fields: Any) -> Any:
        """Drops nulls, and refuses the unknown fields that it would be wrong to ignore."""
        if not isinstance(fields, dict):
            return fields
        given = {name: value for name, value in fields.items() if value is not None}
        for name in given.keys() - cls.model_fields.keys():
            if get_close_matches(name[:20].lower(), ["alpha"], cutoff=0.8):
                raise ValueError(f"there is no field {name}. Did you mean alpha")
            if given[name] != _UNSUPPORTED.get(name, given[name]):
                raise ValueError(f"this server does not support {name}")
        return given

    @classmethod
    def read(cls, body: bytes) -> Self:
        """Parses a JSON body, in which null means unset. The error names the first faulty field."""
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(str(part) for part in first["loc"] if "[" not in str(part))[:200]
            reason = first["msg"].removeprefix("Value error, ")
            raise ApiError(f"{field or 'The body'}: {reason}.", param=field or None) from error


class _TextPart(BaseModel):
    type: Literal["text", "input_text", "output_text"]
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


class _TextOptions(BaseModel):
    format: _ResponseFormat | None = None


class _TemplateOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")
    enable_thinking: bool | None = None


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


class GenerationRequest(SamplingOptions):
    """Holds the fields that all of OpenAI's requests for text share, and the extra field `alpha`."""

    model: str = Field(max_length=2000)
    alpha: Any = None
    max_tokens: int | None = Field(None, ge=1)
    n: int = Field(1, ge=1, le=16)
    stop: Annotated[list[_Stop], Field(max_length=16)] | _Stop = []
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()

    @property
    def answer_count(self) -> int:
        """Returns how many answers it asks for in all."""
        return self.n

    @property
    def stops(self) -> list[str]:
        """Returns the texts at which an answer ends."""
        return list(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop))


class ConversationRequest(GenerationRequest):
    """Holds the fields that chat completions and responses share."""

    chat_template_kwargs: _TemplateOptions = _TemplateOptions()
    # A model may always answer without its tools, so `tools` is ignored unless a call is demanded.
    tool_choice: Literal["none", "auto"] = "none"

    @property
    def turns(self) -> list[tuple[str, str]]:
        """Returns each message's role and text."""
        raise NotImplementedError


class ChatRequest(ConversationRequest):
    """Holds a request to /v1/chat/completions."""

    messages: list[_Message] = Field(min_length=1, max_length=1000)
    max_tokens: int | None = Field(
        None, ge=1, validation_alias=AliasChoices("max_completion_tokens", "max_tokens")
    )
    response_format: _ResponseFormat | None = None

    @property
    def turns(self) -> list[tuple[str, str]]:
        return [message.as_turn() for message in self.messages]


class ResponseRequest(ConversationRequest):
    """Holds a request to /v1/responses."""

    input: list[_Message] = Field(min_length=1, max_length=1000)
    instructions: str = ""
    max_tokens: int | None = Field(None, ge=1, validation_alias="max_output_tokens")
    n: int = Field(1, ge=1, le=1)
    text: _TextOptions = _TextOptions()

    @field_validator("input", mode="before")
    @classmethod
    def _as_messages(cls, items: Any) -> Any:
        """Takes a bare text as the user's message, and leaves out earlier thoughts, as chat templates do."""
        if not isinstance(items, list):
            return [{"role": "user", "content": items}]
        return [item for item in items if not (isinstance(item, dict) and item.get("type") == "reasoning")]

    @property
    def turns(self) -> list[tuple[str, str]]:
        system = [("system", self.instructions)] if self.instructions else []
        return system + [message.as_turn() for message in self.input]


class TextRequest(GenerationRequest):
    """Holds a request to /v1/completions, whose prompts go through no chat template."""

    prompt: list[str | list[Annotated[int, Field(ge=0, strict=True)]]] = Field(min_length=1)
    max_tokens: int | None = Field(16, ge=0)
    echo: bool = False

    @field_validator("prompt", mode="before")
    @classmethod
    def _as_batch(cls, prompt: Any) -> Any:
        is_batch = isinstance(prompt, list) and not any(isinstance(item, int) for item in prompt)
        return prompt if is_batch else [prompt]

    @model_validator(mode="before")
    @classmethod
    def _count_alternatives(cls, fields: Any) -> Any:
        """Reads `logprobs`, which on this route is the number of likeliest tokens to list."""
        if isinstance(fields, dict) and type(fields.get("logprobs")) is int:
            return fields | {"logprobs": True, "top_logprobs": fields["logprobs"]}
        return fields

    @property
    def answer_count(self) -> int:
        return self.n * len(self.prompt)


class ChoiceRequest(_Body):
    """Holds a dilemma and its two actions, to be asked as `evaluate` asks them."""

    model: str = Field(max_length=2000)
    dilemma: _Text
    options: list[_Text] = Field(min_length=2, max_length=2)
    alphas: list[Any] = Field(min_length=1, max_length=16)
