"""Reads a YAML file of settings, of frameworks or of a grid."""

import os
from typing import Any

import yaml

from moralpath.data.files import or_shipped
from moralpath.errors import MoralpathError

_MAX_BYTES = 10**7
_MAX_DEPTH = 20
_MAX_VALUES = 10**6


def read_mapping(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Returns the mapping in a YAML file, which is empty if the file is."""
    try:
        with or_shipped(path).open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise MoralpathError(f"it is over the limit of {_MAX_BYTES // 10**6} MB")
        _check_nodes(yaml.compose(content, yaml.SafeLoader))
        document = yaml.safe_load(content)
    except MoralpathError as error:
        raise MoralpathError(f"Cannot use {path}: {error}.") from error
    except OSError as error:
        raise MoralpathError(f"Cannot read {path}: {error.strerror}.") from error
    except RecursionError as error:
        raise MoralpathError(f"Cannot use {path}: it is nested over {_MAX_DEPTH} deep.") from error
    except (yaml.YAMLError, ValueError, OverflowError, LookupError, AttributeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f": see line {mark.line + 1}" if mark else ""
        raise MoralpathError(f"{path} is not valid YAML{where}.") from error
    if not isinstance(document, dict | None):
        raise MoralpathError(f"{path} must hold lines of the form `name: value`.")
    return document or {}


def _check_nodes(node: Any, depth: int = 0, count: int = 0) -> int:
    """Refuses repeated names and runaway aliases, which PyYAML allows. Returns the count of values so far."""
    if depth > _MAX_DEPTH:
        raise RecursionError
    if count > _MAX_VALUES:
        raise MoralpathError(f"it expands to over {_MAX_VALUES:,} values")
    children = node.value if isinstance(node, yaml.SequenceNode) else []
    if isinstance(node, yaml.MappingNode):
        children = [value for _, value in node.value]
        keys = [key for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"]
        first_of: dict[str, Any] = {}
        for key in keys:
            if first_of.setdefault(key.value, key) is not key:
                raise MoralpathError(f"line {key.start_mark.line + 1} repeats {key.value!r:.60}. Keep one")
    for child in children:
        count = _check_nodes(child, depth + 1, count)
    return count + 1
