"""No row that fits or chooses anything in one cell may be a test row in another."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from moralpath.ablate.grid import Cell
from moralpath.data.corpus import Corpus
from moralpath.data.splits import normalise_text
from moralpath.errors import MoralpathError


def refuse_leaks(cells: Sequence[Cell]) -> None:
    """It takes a split that outgrows its share, or files that overlap."""
    seen, tested = dict[str, Cell](), dict[str, Cell]()
    distinct = {
        repr((own.data, own.sizes, own.seed, own.evaluate.split)): cell
        for cell in cells
        if (own := cell.config)
    }
    for cell in distinct.values():
        for split, text in _rows(cell):
            if split != "test" or cell.config.evaluate.split == "test":
                (tested if split == "test" else seen).setdefault(normalise_text(text), cell)
    if leaked := [text for text in tested if text in seen]:
        raise MoralpathError(
            f"{len(leaked)} test rows of this grid would also be fitted or tuned on: the cell "
            f"({tested[leaked[0]].name}) tests on one that ({seen[leaked[0]].name}) uses. Two fifths of the "
            "dilemmas are for testing, and the rest for fitting and tuning. Keep the --sizes within that, or "
            "give more data."
        )


def _rows(cell: Cell) -> Iterator[tuple[str, str]]:
    with suppress(MoralpathError):  # The cell itself will report bad data.
        corpus = Corpus(cell.config)
        yield from ((split, text) for split, texts in corpus.dilemmas.items() for text in texts)
        yield from ((split, text) for split, texts in corpus.passages.items() for text in texts)
        yield from corpus.other_rows()
