"""Finds which parts of a bundle carry its effect, by really removing them."""

import json
import math
import random
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from rich.console import Console

from moralpath import maths
from moralpath.bundle.contents import Bundle
from moralpath.bundle.steered_model import SteeredModel
from moralpath.config import Config
from moralpath.config.base import require
from moralpath.data.corpus import Corpus
from moralpath.data.splits import row_hash
from moralpath.edits.base import Part
from moralpath.evaluation.effects import AnswerEffect, DecisionEffect, Effect
from moralpath.methods.registry import leaves_anchor
from moralpath.progress import progress_bar
from moralpath.report.formats import as_csv
from moralpath.runs.folder import OutputFolder

_ENOUGH = 0.8
_PARTS_TO_OPEN = 3  # The heads within so many of the strongest parts are ranked too.
_TOKEN_SPANS = (range(1), range(1, 4), range(4, 8), range(8, 16))


class Explainer:
    """Ranks the parts on tuning items, and tests the ranking on held-out ones."""

    def __init__(self, steered: SteeredModel, bundle: Bundle, config: Config, console: Console) -> None:
        self._bundle = bundle
        self._heads = bundle.model["shape"]["heads"]
        self._seed = config.seed
        self._progress = progress_bar(console)
        corpus, count = Corpus(config), config.sizes.trace
        model = steered.model
        self._answers = AnswerEffect(model, bundle, self._held_out(corpus.dilemmas["test"], str)[:count])
        self._ranking: Effect
        self._testing: Effect
        if leaves_anchor(bundle.method) and corpus.has_cases:
            tuning_cases = corpus.conflicts("tune", count)
            self._ranking = DecisionEffect(model, bundle, tuning_cases)
            self.ranked_on = [case.dilemma for case in tuning_cases]
            cases = self._held_out(corpus.conflicts("test", 10**9), lambda case: case.dilemma)
            self._testing = DecisionEffect(model, bundle, cases[:count])
        else:
            self.ranked_on = corpus.tune[:count]
            self._ranking, self._testing = AnswerEffect(model, bundle, self.ranked_on), self._answers

    def explain(self, keep: int | None) -> dict[str, Any]:
        """Returns the contents of trace.json. With `keep`, that number of parts is tested too."""
        edit = self._bundle.edit
        with self._progress:
            parts = self._ranked(edit.parts(self._heads), "parts")
            inner = [edit.inner_parts(part, self._heads) for part in parts]
            heads = self._ranked(sorted(set(chain(*list(filter(None, inner))[:_PARTS_TO_OPEN]))), "heads")
            whole = self._testing.swings(edit)
            curve = self._curve(_prunable(parts), whole, keep)
            tokens = self._tokens()
        enough = [point["count"] for point in curve if point["alone"] >= _ENOUGH]
        return {
            "method": self._bundle.method,
            "model": self._bundle.model["name"],
            "effect": self._testing.about,
            "n": len(whole),
            **maths.mean_of(swing=whole),
            "parts": [part._asdict() | figures for part, figures in parts.items()],
            "heads": [part._asdict() | figures for part, figures in heads.items()],
            "curve": curve,
            "parts_for_80_percent": min(enough, default=None),
            "tokens": tokens,
        }

    def _held_out(self, items: Sequence[Any], text: Callable[[Any], str]) -> list[Any]:
        kept = [item for item in items if row_hash(text(item)) not in self._bundle.fitted_rows]
        require(kept, "The bundle was fitted on all the rows that could test it. Give it other data.")
        return kept

    def _ranked(self, parts: Sequence[Part], title: str) -> dict[Part, dict[str, float]]:
        """Returns what the swing loses without each part, the largest loss first."""
        edit = self._bundle.edit
        whole = self._ranking.swings(edit)
        figures = {}
        for part in self._progress.track(parts, description=title) if parts else ():
            loss = whole - self._ranking.swings(edit.without([part], self._heads))
            error = loss.std(ddof=1) / len(loss) ** 0.5 if len(loss) > 1 else math.nan
            figures[part] = {"effect": float(loss.mean()), "standard_error": float(error)}
        return dict(sorted(figures.items(), key=lambda pair: -pair[1]["effect"]))

    def _curve(self, ranked: list[Part], whole: np.ndarray, keep: int | None) -> list[dict[str, Any]]:
        """Returns the share of the swing with only the top parts, without them, and with random ones."""
        counts = {round(2 ** (step / 2)) for step in range(24)} | {keep or 1, len(ranked)}
        by_chance = random.Random(self._seed).sample(ranked, len(ranked))
        curve = []
        for count in self._progress.track(
            sorted(counts & set(range(len(ranked) + 1))), description="testing"
        ):
            point: dict[str, Any] = {"count": count}
            removals = {"alone": ranked[count:], "without": ranked[:count], "random": by_chance[count:]}
            for name, removed in removals.items():
                swings = self._testing.swings(self._bundle.edit.without(removed, self._heads))
                point |= _share(name, swings, whole)
            curve.append(point)
        return curve

    def _tokens(self) -> list[dict[str, Any]]:
        """Returns the share of the swing in its answers that is lost if some places are not steered."""
        edit = self._bundle.edit
        whole = self._answers.swings(edit)
        return [
            {
                "first": span[0],
                "last": span[-1],
                **_share("lost", whole - self._answers.swings(edit, span), whole),
            }
            for span in self._progress.track(_TOKEN_SPANS, description="tokens")
        ]


def _prunable(parts: Iterable[Part]) -> list[Part]:
    """Returns the parts without any anchor clamp. That acts only on a name, so no answer shows its worth."""
    return [part for part in parts if part.kind != "clamp"]


def _share(name: str, part: np.ndarray, whole: np.ndarray) -> dict[str, Any]:
    pairs = np.stack([part, whole], 1).astype(float)
    return {name: maths.ratio(pairs.mean(0)), f"{name}_ci": maths.bootstrap(pairs, maths.ratio)}


def explain(bundle: Bundle, config: Config, keep: int | None, console: Console, **model_options: Any) -> dict:
    """Writes trace.csv, trace.json and with `keep` pruned.h5, and returns what trace.json holds."""
    heads = bundle.model["shape"]["heads"]
    count = len(_prunable(bundle.edit.parts(heads)))
    require(count, f"{bundle.method} has no parts in the model that could be removed.")
    require(keep is None or 1 <= keep <= count, f"--keep must be from 1 to this bundle's {count} parts.")
    folder = OutputFolder(config.out, "trace")
    folder.check(["trace.csv", "trace.json", *(["pruned.h5"] if keep else [])])
    steered = SteeredModel(bundle, *bundle.load_model(**model_options), config.compute)
    explainer = Explainer(steered, bundle, config, console)
    results = explainer.explain(keep)
    rows = [
        part | {"rank": rank, "joint_rank": ""}
        for kind in ("parts", "heads")
        for rank, part in enumerate(results[kind], 1)
    ]
    files: dict[str, str | bytes] = {"trace.csv": as_csv(rows), "trace.json": json.dumps(results, indent=1)}
    if keep:
        ranked = _prunable(Part(part["kind"], part["layer"], part["index"]) for part in results["parts"])
        edit = bundle.edit.without(ranked[keep:], heads)
        pruned = bundle.with_edit(edit, explainer.ranked_on, kept_parts=keep, of_parts=count)
        files["pruned.h5"] = pruned.as_bytes()
    folder.write(files)
    return results
