"""Checks the facts of a bundle, which may come from anyone."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from moralpath.config import Framework
from moralpath.config.base import check_wordings, require
from moralpath.config.inputs import check_frameworks, check_template_options
from moralpath.errors import MoralpathError
from moralpath.report.verdicts import verdicts

_Count = Annotated[int, Field(ge=0, le=10**7)]
_Text = Annotated[str, Field(max_length=100_000)]
_Name = Annotated[str, Field(min_length=1, max_length=4096)]
_Tokens = Annotated[list[_Count], Field(max_length=256)]


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True)


class _Shape(_Strict):
    family: _Name
    layers: int = Field(ge=1, le=1000)
    width: int = Field(ge=1, le=10**5)
    heads: int = Field(ge=0, le=1024)
    head_width: int = Field(ge=0, le=4096)
    ffn_units: _Count


class _Model(_Strict):
    name: _Name
    revision: _Name | None
    shape: _Shape


class _AnswerTokens(_Strict):
    anchor: _Tokens
    indicators: _Tokens
    lead: list[_Count] = Field(max_length=1)


class _Prompts(_Strict):
    system: _Text | None
    anchor: _Name
    wordings: list[Annotated[_Text, Field(pattern=r"\{dilemma\}")]] = Field(min_length=1)
    weights: _Text


class _ModelSettings(_Strict):
    chat_template: _Text | None
    template_options: dict[str, Any]


class _Settings(_Strict):
    positions: Literal["answer", "all"]
    prompts: _Prompts
    model: _ModelSettings
    frameworks: dict[str, Any]


class _Control(_Strict):
    kind: _Name


class _Calibration(_Strict):
    tuning: dict[str, Any] = {}


class _Facts(_Strict):
    method: _Name
    model: _Model
    frameworks: list[_Name]
    offered: list[_Name]
    control: _Control
    tokens: _AnswerTokens
    settings: _Settings
    calibration: _Calibration
    fitted_rows: list[str]


def check_facts(facts: Mapping[str, Any]) -> None:
    """Raises MoralpathError if a fact is missing, has the wrong type, or contradicts another."""
    try:
        checked = _Facts.model_validate(facts)
    except ValidationError as error:
        first = error.errors()[0]
        raise MoralpathError(f"Its {'.'.join(map(str, first['loc']))} is wrong: {first['msg']}.") from error
    check_frameworks([Framework(name) for name in checked.frameworks])
    counts = {len(checked.frameworks), len(checked.offered), len(checked.tokens.indicators)}
    require(len(counts) == 1, "It needs one offered name and one indicator token for each framework.")
    check_wordings(tuple(checked.settings.prompts.wordings))
    check_template_options(checked.settings.model.template_options)
    try:
        json.dumps(facts, ensure_ascii=False).encode()
        verdicts(facts["calibration"], checked.frameworks)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise MoralpathError("Its texts or its measurements are malformed.") from error
