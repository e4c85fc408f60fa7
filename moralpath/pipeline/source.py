"""Hashes the source that a job runs, so that a researcher who edits it never gets the old result."""

import re
import sys
import uuid
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from stores import digest
from stores.keys import checksum

_IMPORT = re.compile(r"^ *(?:from ([\w.]+) )?import (\([^)]*\)|.+)", re.MULTILINE)
_FIRST_CHECKSUMS: dict[Path, str] = {}


class SourceHasher:
    """Hashes modules with all that they import of moralpath and of their own package. Each run has one."""

    def __init__(self) -> None:
        self._checksum = cache(_checksum_of_running_code)
        self._contents = cache(self._read_module)
        self.hash = cache(self._hash)

    def _hash(self, modules: frozenset[str]) -> str:
        packages = {"moralpath", *(module.partition(".")[0] for module in modules)}
        checksums: dict[str, list[str]] = {}
        pending = set(modules)
        while pending:
            module = pending.pop()
            checksums[module], imports = self._contents(module)
            pending |= {name for name in imports if name.partition(".")[0] in packages} - checksums.keys()
        return digest(checksums)

    def _read_module(self, module: str) -> tuple[list[str], set[str]]:
        """Returns the checksums of a module's files and of the templates beside it, and what it imports."""
        files = _source_files(module)
        templates = [template for file in files for template in sorted(file.parent.glob("assets/*.*"))]
        return [self._checksum(path) for path in files + templates], set(_imports(module, files))


def _checksum_of_running_code(path: Path) -> str:
    # Python may or may not have reloaded a file that was edited since an earlier run in this process, as in
    # a notebook. What is computed from it must then be stored under a key that nothing else will ask for.
    current = checksum(path)
    return current if _FIRST_CHECKSUMS.setdefault(path, current) == current else uuid.uuid4().hex


def _source_files(module: str) -> list[Path]:
    """Finds a module's files without importing it. A lazy package lists its imports in a stub."""
    package, *parts = module.split(".")
    root = sys.modules.get(package)
    if not hasattr(root, "__path__"):
        candidates = [] if parts else [Path(getattr(root, "__file__", None) or "")]
    else:
        stems = [Path(folder, *parts) for folder in root.__path__]  # type: ignore[union-attr]
        endings = (".py", "/__init__.py", "/__init__.pyi")
        candidates = [Path(f"{stem}{ending}") for stem in stems for ending in endings]
    return [path for path in candidates if path.is_file()]


def _imports(module: str, files: Iterable[Path]) -> Iterator[str]:
    """Yields what the files import anywhere. Parsing them would take longer than all else in `status`."""
    for file in files:
        package = module if file.stem == "__init__" else module.rpartition(".")[0]
        for origin, names in _IMPORT.findall(file.read_text(errors="replace")):
            parent = resolve_name(origin, package) if origin and package else origin
            for name in re.findall(r"[\w.]+", names):
                if not parent:
                    yield name
                else:
                    yield f"{parent}.{name}" if _source_files(f"{parent}.{name}") else parent
