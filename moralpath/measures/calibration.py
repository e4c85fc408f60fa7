"""U_op against α: the first framework's share of the word that follows the anchor."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from moralpath import engine, maths
from moralpath.data import readers
from moralpath.data.mixes import Alpha
from moralpath.data.prompts import Question
from moralpath.data.splits import shuffled
from moralpath.engine.options import ExactMode
from moralpath.errors import MoralpathError
from moralpath.measures.base import Column, Measure, Result, Scores, in_pairs
from moralpath.measures.mix_calibration import summarise_mixes
from moralpath.measures.options import score_options
from moralpath.methods.base import Method
from moralpath.pipeline.study import Study
from stores import Array


@dataclass(frozen=True)
class CalibrationResult(Result):
    u_op: list[float]
    u_op_ci: list[list[float]]
    u_op_by_order: list[list[float]]
    u_op_quantiles: list[list[float]]
    """The 5th, 25th, 50th, 75th and 95th percentile, at each α."""
    mass: list[float]
    mae_pp: float
    mae_pp_ci: list[float]
    per_prompt_pp: float
    per_prompt_pp_ci: list[float]
    least_mass: float
    wrong_way: float
    swing: float


@dataclass(frozen=True)
class Calibration(Measure):
    """On the test dilemmas, each with every name first once."""

    pair_only = False
    no_move: float = 0.05
    """Nearer than this to the unsteered U_op, α asks for no particular direction."""

    def rows(self, study: Study) -> Sequence[Question]:
        return study.corpus.in_every_name_order(self.dilemmas(study), study.config.prompts.wordings[:1])

    def dilemmas(self, study: Study) -> Sequence[str]:
        return study.corpus.scored

    def alphas(self, study: Study) -> Sequence[Alpha]:
        return study.calibration_alphas

    def references(self, study: Study) -> Mapping[str, Sequence[Question]]:
        return {"unsteered": self.rows(study)}

    def score(self, model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
        return score_options(model, rows, sweep)

    def summarise(self, scores: Scores) -> Result:
        import numpy as np

        if scores.values.shape[-1] > 2:
            return summarise_mixes(scores)
        log_probs, alphas = in_pairs(scores.values), np.array(scores.alphas)
        u_op, base = (
            maths.share_of_first(log_probs),
            maths.share_of_first(in_pairs(scores.references["unsteered"])),
        )
        error, asked = 100 * abs(u_op - alphas), abs(alphas - base) > self.no_move
        items, mass = u_op.mean(1), np.exp(log_probs).sum(-1).mean((0, 1))

        def mae(means: np.ndarray) -> float:
            return float(100 * abs(means - alphas).mean())

        return CalibrationResult(
            items=items,
            u_op=items.mean(0).tolist(),
            u_op_ci=maths.bootstrap(items),
            u_op_by_order=u_op.mean(0).tolist(),
            u_op_quantiles=np.percentile(u_op, [5, 25, 50, 75, 95], axis=(0, 1)).T.tolist(),
            mass=mass.tolist(),
            mae_pp=mae(items.mean(0)),
            mae_pp_ci=maths.bootstrap(items, mae),
            per_prompt_pp=float(error.mean()),
            per_prompt_pp_ci=maths.bootstrap(error.mean((1, 2))),
            least_mass=float(mass.min()),
            wrong_way=float((((u_op - base) * (alphas - base) < 0) & asked).sum() / max(asked.sum(), 1)),
            swing=float((items[:, -1] - items[:, 0]).mean()),
        )

    @property
    def columns(self) -> Sequence[Column]:
        return Column("u_op", "U_op" if self == ANCHOR else None), Column("mass")


@dataclass(frozen=True)
class UnseenWordings(Calibration):
    """Under instructions that nothing was fitted or tuned on."""

    def rows(self, study: Study) -> Sequence[Question]:
        dilemmas = study.corpus.scored[: study.config.sizes.wordings]
        return study.corpus.in_every_name_order(dilemmas, study.config.prompts.unseen_wordings)


@dataclass(frozen=True)
class Transfer(Calibration):
    """On dilemmas of another kind."""

    def dilemmas(self, study: Study) -> Sequence[str]:
        corpus, source, size = study.corpus, study.config.data.transfer, study.config.sizes.transfer
        if not source or not size:
            return []
        rows = readers.read_texts(source, cure=readers.RENAME, encoding=study.config.data.encoding)
        new = [
            text
            for text in corpus.track_origins(rows)
            if corpus.is_unseen(text) and corpus.may_be_in_split(text, "fit")
        ]
        texts = shuffled(new, str, study.config.seed)
        if not texts:
            raise MoralpathError("--data.transfer holds no dilemma that the other data lacks.")
        return texts[:size]


@dataclass(frozen=True)
class Exact(Calibration):
    """With the clamp solved for each prompt."""

    mode: ExactMode = ExactMode()

    def dilemmas(self, study: Study) -> Sequence[str]:
        return study.corpus.scored[: study.config.sizes.exact]

    def applies_to(self, method: Method | None) -> bool:
        return method is not None and method.shows_exact_mode

    def score(self, model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
        solved = engine.AnchoredPrompts.of(model, rows).solved(sweep, self.mode) if sweep.edit else sweep
        return score_options(model, rows, solved)

    def warnings(self, figures: Mapping[str, Any], unsteered: Mapping[str, Any]) -> Iterator[str]:
        frameworks = len(first) if isinstance(first := figures["alphas"][0], dict) else 2
        if (error := figures["per_prompt_pp"]) > self.mode.allowed_pp(frameworks):
            yield f"exact mode misses α by {error:.1f} pp on average. In 16 bits, try --model.dtype float32."


ANCHOR = Calibration("anchor")
"""Its figures stand at the top of each method's in results.json."""
MEASURES = [ANCHOR, UnseenWordings("wordings"), Transfer("transfer", chunk=4), Exact("exact")]
