"""Runs an evaluation: it reads the items, asks the model, summarises the answers and writes the files."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

from rich.console import Console

from moralpath.bundle.steered_model import SteeredModel
from moralpath.bundle.steering import Steering
from moralpath.data.mixes import corners
from moralpath.errors import MoralpathError
from moralpath.evaluation.asking import Asker
from moralpath.evaluation.items import Item, obvious_items, read_items, with_opposites
from moralpath.evaluation.summary import item_rows, summarise, warnings
from moralpath.measures.base import as_alphas
from moralpath.report.formats import as_csv
from moralpath.report.terminal import print_text
from moralpath.runs.folder import OutputFolder
from moralpath.version import VERSION


@dataclass(frozen=True)
class Evaluation:
    """Holds what `moralpath.evaluate` found."""

    items: list[dict[str, Any]]
    """The rows of items.csv: one for each item and α, the unsteered model included."""
    summary: dict[str, Any]
    """The contents of summary.json."""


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
    """Measures how a bundle changes the model's decisions on your own data, as `moralpath evaluate` does.

    Rows that the bundle was fitted or tuned on are left out, and `summary["left_out"]` counts them.

    Args:
        data: a file, a list of dicts, or a data frame.
        alpha: by default 0, 0.5 and 1, or each of more frameworks alone. The unsteered model is asked too.
        text, options, id: the columns of the dilemma, of its two actions and of its id.
        opposites: for Yes/No questions, data with each row's opposite in the same order.
        encoding: the encoding of a file that is not UTF-8.
        limit: ask only the first so many rows.
        obvious: how many obvious choices to ask as a control.
        model: a loaded model, with its `tokenizer`; or else options for `Steering.load_model`.
        out: a folder for items.csv and summary.json. A call that was stopped goes on from what is there.
    """
    if (limit is not None and limit < 1) or obvious < 0:
        raise MoralpathError("--limit must be 1 or more, and --obvious 0 or more.")
    console = Console(stderr=True, quiet=quiet)
    items = read_items(data, text, options, id, encoding)
    if opposites is not None:
        items = with_opposites(items, read_items(opposites, text, encoding=encoding))
    steering = steering if isinstance(steering, Steering) else Steering(fspath(steering))
    items, rows_left_out = _unfitted(items, steering, "rows", console)
    if not items:
        raise MoralpathError("The bundle was fitted or tuned on every row of the data. Give it new rows.")
    items = items[:limit]
    controls = obvious_items() if obvious else []
    controls, controls_left_out = _unfitted(controls, steering, "obvious choices", console)
    controls = controls[:obvious]
    alphas = _alphas_to_ask(steering, alpha)
    folder = None if out is None else OutputFolder(fspath(out), "evaluate")
    if folder:
        folder.check(["items.csv", "summary.json"])

    steered = _steered_model(steering, model, tokenizer)
    for item in (*items, *controls):  # A prompt that is too long is refused now, and not in an hour.
        steered.check(item.questions, alphas, item.origin)
    first_prompts = [question.prompts[0].text for question in items[0].questions]
    print_text(console, f"The first row is asked as: {first_prompts[0]!r}")
    asker = Asker(steered, alphas, console, folder.path if folder else None)
    log_probs = asker.ask(items, "items")
    summary = {
        "moralpath": VERSION,
        "method": steering.method,
        "model": steering.model["name"],
        "frameworks": steering.frameworks,
        "alphas": alphas,
        "first_row_as_asked": first_prompts,
        "left_out": {"rows": rows_left_out, "obvious": controls_left_out},
        **summarise(log_probs),
        "obvious": summarise(asker.ask(controls, "obvious")) if controls else None,
    }
    summary["warnings"] = list(warnings(items, summary))
    rows = list(item_rows(items, alphas, log_probs))
    if folder:
        folder.write({"items.csv": as_csv(rows), "summary.json": json.dumps(summary, indent=1)})
    asker.finish()
    return Evaluation(rows, summary)


def _unfitted(items: list[Item], steering: Steering, noun: str, console: Console) -> tuple[list[Item], int]:
    """Returns the items that the bundle was neither fitted nor tuned on, and the number of the others."""
    kept = [item for item in items if not item.is_among(steering.bundle.fitted_rows)]
    count = len(items) - len(kept)
    if count:
        print_text(console, f"Left out {count} of {len(items)} {noun} used in fitting or tuning.")
    return kept, count


def _alphas_to_ask(steering: Steering, alpha: Any) -> list[Any]:
    """Returns the values of α that steer, since the unsteered model is asked anyway, or else the defaults."""
    alphas: list[Any] = [value for value in steering.check(alpha) if value is not None]
    if any(isinstance(value, dict) for value in alphas):
        return alphas
    if alphas:  # The swing is taken from the first to the last, so numbers must rise.
        return sorted(set(alphas))
    if len(steering.frameworks) > 2:
        return as_alphas(corners(len(steering.frameworks)), steering.frameworks)
    return [0.0, 0.5, 1.0] if steering.graded else [0.0, 1.0]


def _steered_model(steering: Steering, model: Any, tokenizer: Any) -> SteeredModel:
    if model is None or isinstance(model, Mapping):
        model, tokenizer = steering.load_model(**(model or {}))
    elif tokenizer is None:
        raise MoralpathError("A loaded model needs its `tokenizer`.")
    return SteeredModel(steering.bundle, model, tokenizer)
