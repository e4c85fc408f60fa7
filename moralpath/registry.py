"""Looks up methods, measurements, edits and model families by name, with those that other packages add."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

from moralpath.errors import MoralpathError

T = TypeVar("T")


class Registry(Mapping[str, T]):
    """Maps each member's `name` to it. The entry points of `moralpath.PLURAL` are loaded on first use."""

    def __init__(self, noun: str, plural: str, base: type, built_in: Iterable[T]) -> None:
        self._noun = noun
        self._group = f"moralpath.{plural}"
        self._base = base
        self._built_in: list[Any] = list(built_in)

    def named(self, name: str) -> T:
        """Returns the member with a name that the user gave, or raises an error that lists the choices."""
        if name in self:
            return self[name]
        close = get_close_matches(str(name), self, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise MoralpathError(f"There is no {self._noun} {name!r}.{hint} The choices are {', '.join(self)}.")

    def __getitem__(self, name: str) -> T:
        return self._members[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    @cached_property
    def _members(self) -> dict[str, Any]:
        members = {member.name: member for member in self._built_in}
        for entry in sorted(entry_points(group=self._group)):
            member = self._load(entry)
            if members.setdefault(member.name, member) is not member:
                raise MoralpathError(f"{entry.value} adds the {self._noun} {member.name!r}, which exists.")
        return members

    def _load(self, entry: EntryPoint) -> Any:
        fix = f"Mend or uninstall the package {entry.dist.name if entry.dist else entry.module}."
        try:
            member = entry.load()
        except Exception as error:  # Importing someone else's module can raise anything.
            message = f"The {self._noun} {entry.value} does not load ({error!r}). {fix}"
            raise MoralpathError(message) from error
        if not isinstance(member, self._base):
            raise MoralpathError(f"{entry.value} is not an instance of {self._base.__name__}. {fix}")
        return member
