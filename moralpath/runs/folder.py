"""An output folder, which may hold a user's own files too. Ours are known by what is in them."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import yaml

from moralpath.errors import MoralpathError
from moralpath.report.results import SIGNATURE
from stores import StoreError
from stores.files import local_path
from stores.hdf5 import read_sealed

_PAGE = rb"(?s)\s*<!doctype html>.{0,600}<title>moralpath: "
# How each file starts, in this release and in all before it.
_OPENINGS = {
    "results.json": rb'(?s)\{\n "(stages|model)": \{.*\n "frameworks": \[',
    "report.html": _PAGE,
    "trace.json": rb'(?s)\{\n "stages": \{.*\n "frameworks": \[',
    "trace.html": _PAGE,
    "trace.csv": rb"kind,layer,index,effect,standard_error,",
    "trace.npz": rb"(?s)PK.{28}(head|unit|stance)\w*\.npy",
    "items.csv": rb"id,alpha,p_first,mass,",
    "summary.json": rb'\{\n "moralpath": ',
    "ablation.json": rb'\[\n \{\n  "cell": ',
    "ablation.csv": rb"cell,method,|\s*\Z",
    "ablation-seeds.csv": rb"cells,method,|\s*\Z",
    "ablation.md": rb"### (Overview|.* against )|\Z",
    "ablation.tex": rb"% .*\n\\begin\{tabular\}|\Z",
}
# Openings that someone else's file could have count only beside these.
_OWNERS = {"trace.npz": "trace.csv"} | {f"ablation.{end}": "ablation.json" for end in ("csv", "md", "tex")}
_OPENING_BYTES = 4096
_SECTIONS = {"model", "data", "frameworks", "prompts", "sizes", "evaluate", "methods", "store", "out"}


def check_folder(folder: str, names: Iterable[str]) -> Path:
    """Fail now, and not after the long work, if files of these names cannot or must not be written."""
    try:
        out = local_path(folder, "--out")
        out.mkdir(parents=True, exist_ok=True)
        (trial := out / f".trial-{os.getpid()}").touch()
        trial.unlink(missing_ok=True)
    except StoreError as error:
        raise MoralpathError(str(error)) from error
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise MoralpathError(f"Cannot write into --out {folder}: {reason}.") from error
    for name in names:
        if os.path.lexists(out / name) and not is_ours(out / name):
            raise MoralpathError(
                f"{out / name} would be replaced, and moralpath did not write it so. Move it, or "
                "choose another --out."
            )
    return out


def is_ours(path: Path) -> bool:
    try:
        if path.name == "config.yaml":
            return _is_our_config(path)
        if path.suffix == ".h5":
            return _is_our_bundle(path)
        if path.suffix in (".png", ".pdf"):
            return _is_our_figure(path)
        if path.name in _OWNERS and not is_ours(path.with_name(_OWNERS[path.name])):
            return False
        with path.open("rb") as file:
            opening = file.read(_OPENING_BYTES).replace(b"\r\n", b"\n")
        return path.name in _OPENINGS and bool(re.match(_OPENINGS[path.name], opening))
    except OSError:
        return False


def remove_ours(paths: Iterable[Path]) -> None:
    """An earlier command's files, which would pass for this one's. The store can give them again."""
    for path in list(filter(is_ours, paths)):
        with suppress(OSError):
            path.unlink()


def _is_our_figure(path: Path) -> bool:
    """The first release did not sign its figures. Its results lack the key `failed`."""
    content, results = path.read_bytes(), path.parent.parent / "results.json"
    if SIGNATURE.encode() in content:
        return True
    return b"Matplotlib" in content and is_ours(results) and b'\n "failed": ' not in results.read_bytes()


def _is_our_config(path: Path) -> bool:
    """With other values too, since it is there to be edited and run again. A comment would be lost."""
    if not any(is_ours(path.with_name(name)) for name in ("results.json", "report.html")):
        return False
    text = path.read_text(errors="replace")
    sections = set(re.findall(r"^(\w+):", text, re.MULTILINE))
    try:
        scalars = [token.value for token in yaml.scan(text) if isinstance(token, yaml.ScalarToken)]
    except yaml.YAMLError:
        return False
    return sections >= _SECTIONS and text.count("#") == "".join(scalars).count("#")


def _is_our_bundle(path: Path) -> bool:
    """A damaged one too, if the results beside it name its method."""
    try:
        return read_sealed(path)[1].get("method") == path.stem
    except StoreError:
        with path.open("rb") as file:
            return file.read(4) in (b"\x89HDF", b"") and path.stem in earlier_methods(path.parent)


def earlier_methods(out: Path) -> list[str]:
    """Those of the results.json that is in the folder now."""
    try:
        return list(json.loads((out / "results.json").read_bytes())["methods"])
    except (OSError, ValueError, LookupError, TypeError):
        return []
