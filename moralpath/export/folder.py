"""Writes the files that every exported folder has, and puts a folder in place only once it is complete."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory

from moralpath.errors import MoralpathError
from moralpath.export.card import export_card
from moralpath.export.source import Source, Summary

COMMON_FILES = ("README.md", "chat_template.jinja", "tokenizer.json", "tokenizer_config.json")


def refuse_model_folder(source: Source, out: Path) -> None:
    """Refuses to write over the model itself, even with --force."""
    base = Path(source.base_model[0])
    if base.is_dir() and out.is_dir() and out.samefile(base):
        raise MoralpathError(f"{out} holds the model itself. Choose another --out.")


@contextmanager
def drafting(source: Source, summary: Summary, out: Path, replaced: Sequence[Path]) -> Iterator[Path]:
    """Yields a draft with the tokenizer and the card. Its files then take the place of the `replaced`."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial-", dir=out) as name:
            draft = Path(name)
            tokenizer = copy(source.loaded[1])
            tokenizer.chat_template = source.chat_template
            tokenizer.save_pretrained(draft)
            (draft / "README.md").write_text(export_card(source, summary), "utf-8")
            yield draft
            for path in replaced:
                path.unlink(missing_ok=True)
            for path in draft.iterdir():
                path.replace(out / path.name)
    except OSError as error:
        raise MoralpathError(f"Cannot write {out}: {error.strerror or error}.") from error
