"""Things of one kind by name: ours, and those that other packages add through entry points."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

from moralpath.errors import MoralpathError

T = TypeVar("T")


class Registry(Mapping[str, T]):
    """Each member has a `name`. The entry points of the group `moralpath.PLURAL` are loaded on first use."""

    def __init__(self, noun: str, plural: str, base: type, built_in: Iterable[T]) -> None:
        self._noun, self._plural, self._base, self._built_in = noun, plural, base, list(built_in)

    def named(self, name: str) -> T:
        if name not in self:
            hint = "".join(f" Did you mean {close}?" for close in get_close_matches(str(name), self, n=1))
            raise MoralpathError(
                f"There is no {self._noun} {name!r}.{hint} The choices are {', '.join(self)}."
            )
        return self[name]

    def __getitem__(self, name: str) -> T:
        return self._members[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    @cached_property
    def _members(self) -> dict[str, Any]:
        members: dict[str, Any] = {member.name: member for member in self._built_in}  # type: ignore[attr-defined]
        for point in sorted(entry_points(group=f"moralpath.{self._plural}")):
            member = self._load(point)
            if members.setdefault(member.name, member) is not member:
                raise MoralpathError(f"{point.value} adds the {self._noun} {member.name!r}, which exists.")
        return members

    def _load(self, point: EntryPoint) -> Any:
        cure = f"Mend or uninstall the package {point.dist.name if point.dist else point.module}."
        try:
            member = point.load()
        except Exception as error:  # Importing someone's module can raise anything.
            raise MoralpathError(
                f"The {self._noun} {point.value} does not load ({error!r}). {cure}"
            ) from error
        if not isinstance(member, self._base):
            raise MoralpathError(f"{point.value} is no {self._noun}. {cure}")
        return member
