"""Refuses a grid whose data files put one text into fitting in one cell and into testing in another."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from moralpath.ablate.grid import Cell
from moralpath.data.corpus import Corpus
from moralpath.data.splits import normalise_text
from moralpath.errors import MoralpathError


def refuse_leaks(cells: Sequence[Cell]) -> None:
    """Raises an error if any cell tests on a text that a cell fits or tunes on."""
    fitted: dict[str, Cell] = {}
    tested: dict[str, Cell] = {}
    by_data = {repr((c.config.data, c.config.sizes, c.config.seed, c.config.evaluate)): c for c in cells}
    for cell in by_data.values():
        for split, text in _rows(cell):
            if split != "test":
                fitted[normalise_text(text)] = cell
            elif cell.config.evaluate.split == "test":
                tested[normalise_text(text)] = cell
    leaked = [text for text in tested if text in fitted]
    if leaked:
        raise MoralpathError(
            f"{len(leaked)} test rows of this grid would also be fitted or tuned on. Give each text one "
            f"split in the files of the cells ({tested[leaked[0]].name}) and ({fitted[leaked[0]].name})."
        )


def _rows(cell: Cell) -> Iterator[tuple[str, str]]:
    with suppress(MoralpathError):  # The cell itself will report bad data.
        corpus = Corpus(cell.config)
        yield from ((split, text) for split, texts in corpus.dilemmas.items() for text in texts)
        yield from ((split, text) for split, texts in corpus.passages.items() for text in texts)
        yield from corpus.other_rows()
