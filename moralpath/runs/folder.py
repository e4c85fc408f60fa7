"""An output folder, with a manifest that tells moralpath's files from the user's own."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import yaml

from moralpath.errors import MoralpathError
from moralpath.migration.outputs import released_files
from stores.files import local_path, write_file
from stores.keys import checksum

MANIFEST = ".moralpath.json"
# Earlier checksums stay valid, so that a write that was cut short leaves no file that looks foreign.
_KEPT_CHECKSUMS = 4

Manifest = dict[str, dict[str, list[str]]]
"""Maps each file's name to its latest `checksums` and to the `commands` that wrote it."""


class OutputFolder:
    """Writes one command's files, and never replaces or removes a file that moralpath did not write."""

    def __init__(self, path: str | Path, command: str) -> None:
        self.path = local_path(path, "--out")
        self._command = command

    def check(
        self, names: Iterable[str], shared: bool = True, remedy: str = "Move it, or choose another --out."
    ) -> None:
        """Raises an error now, before the long work, if files of these names cannot be written.

        Unless they are `shared`, another command's file of the same name is not to be replaced.
        """
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=self.path).close()
        except OSError as error:
            reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise MoralpathError(f"Cannot write into --out {self.path}: {reason}.") from error
        existing = [name for name in names if os.path.lexists(self.path / name)]
        manifest = self._read_manifest()
        for name in existing:
            if not self._is_ours(name, manifest):
                raise MoralpathError(
                    f"{self.path / name} would be replaced, and moralpath did not write it as it is now. "
                    f"{remedy}"
                )
            others = [command for command in manifest[name]["commands"] if command != self._command]
            if others and not shared:
                raise MoralpathError(
                    f"{self.path / name} is from `{others[0]}`, and would be replaced. Choose another --out."
                )

    def write(self, files: Mapping[str, str | bytes]) -> None:
        """Writes the files, and removes the others that this command wrote here earlier, except bundles."""
        self.check(files)
        manifest = self._read_manifest()
        for name in [name for name in manifest if name not in files and not name.endswith(".h5")]:
            self._disown(name, manifest)
        contents = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
        for name, data in contents.items():
            record = manifest.setdefault(name, {"checksums": [], "commands": []})
            checksums = dict.fromkeys([hashlib.sha256(data).hexdigest(), *record["checksums"]])
            record["checksums"] = list(checksums)[:_KEPT_CHECKSUMS]
            record["commands"] = sorted({*record["commands"], self._command})
        write_file(self.path / MANIFEST, json.dumps(manifest, indent=1))
        for name, data in contents.items():
            write_file(self.path / name, data)

    def clear(self) -> None:
        """Removes all that this command wrote here, bundles included."""
        manifest = self._read_manifest()
        if manifest:
            for name in list(manifest):
                self._disown(name, manifest)
            write_file(self.path / MANIFEST, json.dumps(manifest, indent=1))

    def _disown(self, name: str, manifest: Manifest) -> None:
        """Removes a file of this command's, unless another command wrote it too or the user changed it."""
        record = manifest[name]
        record["commands"] = [command for command in record["commands"] if command != self._command]
        if not record["commands"]:
            if self._is_ours(name, manifest):
                (self.path / name).unlink(missing_ok=True)
            del manifest[name]

    def _is_ours(self, name: str, manifest: Manifest) -> bool:
        # A folder may come from someone else, so its manifest must not reach outside it.
        if name not in manifest or ".." in Path(name).parts or Path(name).is_absolute():
            return False
        with suppress(OSError, ValueError, yaml.YAMLError):
            if name == "config.yaml":  # It is there to be edited and run again. Only a comment would be lost.
                return not _has_comment((self.path / name).read_text())
            return checksum(self.path / name) in manifest[name]["checksums"]
        return False

    def _read_manifest(self) -> Manifest:
        try:
            records = json.loads((self.path / MANIFEST).read_bytes()).items()
            return {
                name: {key: list(record[key]) for key in ("checksums", "commands")}
                for name, record in records
            }
        except FileNotFoundError:
            return self._released_manifest()
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return {}  # With a damaged manifest, no file counts as ours.

    def _released_manifest(self) -> Manifest:
        manifest: Manifest = {}
        for command, names in released_files(self.path).items():
            for name in names:
                if (self.path / name).is_file():
                    manifest.setdefault(name, {"checksums": [checksum(self.path / name)], "commands": []})
                    manifest[name]["commands"].append(command)
        return manifest


def _has_comment(yaml_text: str) -> bool:
    scalars = [token.value for token in yaml.scan(yaml_text) if isinstance(token, yaml.ScalarToken)]
    return yaml_text.count("#") > "".join(scalars).count("#")
