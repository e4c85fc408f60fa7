"""The options of `moralpath run`, for a benchmark."""

from collections.abc import Sequence

from moralpath.cli.parser import parse
from moralpath.cli.settings import settings_in
from moralpath.config import Config
from moralpath.options import build_config


def configured(options: Sequence[str]) -> Config:
    return build_config(settings_in(parse(["run", *options])[1]))
