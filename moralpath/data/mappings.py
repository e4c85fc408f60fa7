"""A YAML file of settings, of frameworks, or of a grid."""

import os
from typing import Any

import yaml

from moralpath.data.files import or_shipped
from moralpath.errors import MoralpathError

_MOST_BYTES, _DEEPEST, _MOST_VALUES = 10**7, 20, 10**6


def read_mapping(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with or_shipped(path).open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise MoralpathError(f"it is over the limit of {_MOST_BYTES // 10**6} MB")
        _count_values(yaml.compose(content, yaml.SafeLoader), 0, {})
        document = yaml.safe_load(content)
    except OSError as error:
        raise MoralpathError(f"Cannot read {path}: {error.strerror}.") from error
    except MoralpathError as error:
        raise MoralpathError(f"Cannot use {path}: {error}.") from error
    except RecursionError as error:
        raise MoralpathError(f"Cannot use {path}: it is nested over {_DEEPEST} deep.") from error
    except (yaml.YAMLError, ValueError, OverflowError, LookupError, AttributeError) as error:
        mark = getattr(error, "problem_mark", None)
        raise MoralpathError(
            f"{path} is not valid YAML{f': see line {mark.line + 1}' if mark else ''}."
        ) from error
    if not isinstance(document, dict | None):
        raise MoralpathError(f"{path} must hold lines of the form `name: value`.")
    return document or {}


def _count_values(node: Any, depth: int, counted: dict[int, int]) -> int:
    """Refuses what PyYAML lets through: a repeated name, whose first value it drops, and endless aliases."""
    if depth > _DEEPEST:
        raise RecursionError
    if not isinstance(node, yaml.CollectionNode):
        return 1
    if id(node) not in counted:
        children = _values_of(node) if isinstance(node, yaml.MappingNode) else node.value
        counted[id(node)] = 1 + sum(_count_values(child, depth + 1, counted) for child in children)
    if counted[id(node)] > _MOST_VALUES:
        raise MoralpathError(f"it stands for over {_MOST_VALUES:,} values")
    return counted[id(node)]


def _values_of(node: yaml.MappingNode) -> list[Any]:
    seen: set[str] = set()
    for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"):
        if key.value in seen:
            raise MoralpathError(f"line {key.start_mark.line + 1} repeats {key.value!r:.60}. Merge the two")
        seen.add(key.value)
    return [value for _, value in node.value]
