"""Evaluates a bundle on a user's data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from rich.console import Console

from moralpath.bundle.steered_model import SteeredModel
from moralpath.bundle.steering import Steering, bundle_of
from moralpath.errors import MoralpathError
from moralpath.evaluation import asking, items, showing
from moralpath.evaluation.asking import Evaluation as Evaluation
from moralpath.runs.folder import check_folder
from moralpath.version import VERSION
from stores import StoreError


def evaluate(
    steering: Steering | str | PathLike[str],
    data: Any,
    alpha: Any = None,
    *,
    text: str | Sequence[str] = (),
    options: str | Sequence[str] = (),
    id: str | None = None,
    opposites: Any = None,
    encoding: str | None = None,
    limit: int | None = None,
    obvious: int = 16,
    model: Any = None,
    tokenizer: Any = None,
    out: str | PathLike[str] | None = None,
    quiet: bool = False,
) -> Evaluation:
    """Measure how a bundle changes the model's decisions on your own data, as `moralpath evaluate` does.

    Args:
        data: a file, a list of dicts, or a data frame.
        alpha: by default 0, 0.5 and 1, or each of more frameworks alone. The unsteered model is asked too.
        text, options, id: the columns of the dilemma, of its two actions and of its id.
        opposites: for Yes/No questions, data with each row's opposite in the same order.
        encoding: of a file that is not UTF-8.
        limit: ask only the first so many rows.
        obvious: how many obvious choices to ask as a control.
        model: a loaded model, with its `tokenizer`; or else options for `Steering.load_model`.
        out: a folder for items.csv and summary.json.
    """
    if (limit is not None and limit < 1) or obvious < 0:
        raise MoralpathError("--limit must be 1 or more, and --obvious 0 or more.")
    columns = items.Columns.named(text, options, id)
    rows, bundle = (
        items.read_items(data, columns, opposites, encoding)[:limit],
        steering if isinstance(steering, Steering) else Steering(Path(steering)),
    )
    alphas = asking.alphas_to_ask(bundle, alpha)
    if out is not None:
        check_folder(fspath(out), showing.FILES)
    if model is None or isinstance(model, Mapping):
        model, tokenizer = bundle.load_model(**model or {})
    elif tokenizer is None:
        raise MoralpathError("A loaded model needs its `tokenizer`.")
    found = asking.evaluate_items(
        SteeredModel(bundle_of(bundle), model, tokenizer),
        rows,
        alphas,
        obvious,
        Console(stderr=True, quiet=quiet),
    )
    whose = {
        "moralpath": VERSION,
        "method": bundle.method,
        "model": bundle.model["name"],
        "frameworks": bundle.frameworks,
    }
    found = replace(found, summary=whose | found.summary)
    if out is not None:
        try:
            showing.write_outputs(found, fspath(out))
        except StoreError as error:
            raise MoralpathError(str(error)) from error
    return found
