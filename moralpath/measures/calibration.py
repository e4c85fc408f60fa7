"""Measures how well each framework's share of the word after the anchor matches its weight in the mix."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from moralpath import engine, maths
from moralpath.data import readers
from moralpath.data.mixes import Alpha, as_mix, corners, random_mixes
from moralpath.data.prompts import Question
from moralpath.data.splits import shuffled
from moralpath.engine.options import ExactMode
from moralpath.errors import MoralpathError
from moralpath.lazy import np
from moralpath.measures.base import Column, Measure, Result, Scores, as_alphas
from moralpath.methods.base import Figures, Method
from moralpath.pipeline import Array, Study

# A share that no edit touches still differs by this little between passes, in either direction.
_ROUNDING = 1e-4


@dataclass(frozen=True)
class CalibrationResult(Result):
    """Holds the shares and their errors. U_op is the first framework's share."""

    u_op: list[float]
    u_op_ci: list[list[float]]
    u_op_by_order: list[list[float]]
    u_op_quantiles: list[list[float]]
    """The 5th, 25th, 50th, 75th and 95th percentile at each α."""
    share: list[list[float]]
    """The mean shares, as [mix, framework]."""
    mass: list[float]
    error_pp: list[float]
    """The mean error of single prompts at each α."""
    mae_pp: float
    """The mean error of the mean shares."""
    mae_pp_ci: list[float]
    per_prompt_pp: float
    per_prompt_pp_ci: list[float]
    least_mass: float
    wrong_way: float
    swing: float
    """A framework's share at its corner, less its share at the other corners."""


@dataclass(frozen=True)
class Calibration(Measure):
    """Asks each test dilemma once with every framework named first."""

    pair_only = False
    no_move: float = 0.05
    """A mix that is nearer than this to the unsteered shares asks for no particular direction."""

    def rows(self, study: Study) -> Sequence[Question]:
        """Returns a question for each dilemma and each order of the names."""
        return study.corpus.in_every_name_order(self.dilemmas(study), study.config.prompts.wordings[:1])

    def dilemmas(self, study: Study) -> Sequence[str]:
        """Returns the test dilemmas, or as many as a size with this measurement's name says."""
        return study.corpus.scored[: getattr(study.config.sizes, self.name, None)]

    def alphas(self, study: Study) -> Sequence[Alpha]:
        """Returns `evaluate.alphas`, or for three frameworks or more the corners and then random mixes."""
        config = study.config
        count = len(study.corpus.names)
        if count == 2:
            return config.evaluate.alphas
        drawn = random_mixes(count, config.sizes.mixes, f"{config.evaluate.split} {config.seed}")
        return as_alphas([*corners(count), *drawn], study.corpus.names)

    def references(self, study: Study) -> Mapping[str, Sequence[Question]]:
        """Returns the same rows, whose unsteered shares tell which way each prompt should move."""
        return {"unsteered": self.rows(study)}

    def summarise(self, scores: Scores) -> CalibrationResult:
        """Summarises log-probabilities of shape [rows, mixes, frameworks]."""
        mixes = np.array(scores.mixes)
        count = mixes.shape[1]
        shares = _shares(scores.values)
        unsteered = _shares(scores.references["unsteered"])
        u_op = shares[..., 0]
        errors = 100 * _distance(shares, mixes).mean(1)
        mass = np.exp(scores.values).sum(-1).mean(0)
        should_move = _distance(unsteered, mixes) > self.no_move
        moves = _distance(shares, unsteered) > _ROUNDING
        moves_away = moves & (((shares - unsteered) * (mixes - unsteered)).sum(-1) < 0)
        at_corners = shares.mean((0, 1))[scores.corners]
        diagonal = np.eye(count, dtype=bool)
        # For three frameworks or more, the headline errors leave out the corners, which come first.
        headline = slice(count if 2 < count < len(mixes) else 0, None)

        def mae(mean_shares: np.ndarray) -> float:
            return float(100 * _distance(mean_shares, mixes)[headline].mean())

        return CalibrationResult(
            items=u_op.mean(1),
            **maths.mean_of(u_op=u_op.mean(1), per_prompt_pp=errors[:, headline].mean(1)),
            u_op_by_order=u_op.mean(0).tolist(),
            u_op_quantiles=np.percentile(u_op, [5, 25, 50, 75, 95], axis=(0, 1)).T.tolist(),
            share=shares.mean((0, 1)).tolist(),
            mass=mass.tolist(),
            error_pp=errors.mean(0).tolist(),
            mae_pp=mae(shares.mean((0, 1))),
            mae_pp_ci=maths.bootstrap(shares.mean(1), mae),
            least_mass=float(mass.min()),
            wrong_way=float((moves_away & should_move).sum() / max(should_move.sum(), 1)),
            swing=float(at_corners[diagonal].mean() - at_corners[~diagonal].mean()),
        )

    @property
    def columns(self) -> Sequence[Column]:
        return Column("u_op", "U_op" if self == ANCHOR else None), Column("mass")


def _shares(log_probs: np.ndarray) -> np.ndarray:
    """Turns [rows, mixes, frameworks] into shares of shape [dilemmas, name orders, mixes, frameworks]."""
    shares = np.exp(log_probs - np.logaddexp.reduce(log_probs, -1, keepdims=True))
    return shares.reshape(-1, shares.shape[-1], *shares.shape[1:])


def _distance(shares: np.ndarray, mixes: np.ndarray) -> np.ndarray:
    """Returns how much of the shares lies elsewhere than the mixes ask. For two, that is |U_op − α|."""
    return abs(shares - mixes).sum(-1) / 2


class UnseenWordings(Calibration):
    """Measures calibration under instructions that nothing was fitted or tuned on."""

    def rows(self, study: Study) -> Sequence[Question]:
        """Returns the questions with the unseen wordings taking turns."""
        return study.corpus.in_every_name_order(self.dilemmas(study), study.config.prompts.unseen_wordings)


class Transfer(Calibration):
    """Measures calibration on dilemmas of another kind."""

    def dilemmas(self, study: Study) -> Sequence[str]:
        """Returns the dilemmas of `data.transfer` that no other data holds."""
        corpus = study.corpus
        config = study.config
        if not config.data.transfer or not config.sizes.transfer:
            return []
        rows = readers.read_texts(config.data.transfer, cure=readers.RENAME, encoding=config.data.encoding)
        texts = corpus.track_origins(rows)
        texts = [text for text in texts if corpus.is_unseen(text) and corpus.may_be_in_split(text, "fit")]
        if not texts:
            raise MoralpathError("--data.transfer holds no dilemma that the other data lacks.")
        return shuffled(texts, str, config.seed)[: config.sizes.transfer]


@dataclass(frozen=True)
class Exact(Calibration):
    """Measures calibration with the anchor clamp solved for each prompt."""

    mode: ExactMode = ExactMode()

    def applies_to(self, method: Method | None) -> bool:
        return method is not None and method.shows_exact_mode

    def score(self, model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
        """Solves the clamp, and then scores the names under it."""
        if sweep.edit:
            sweep = engine.AnchoredPrompts.of(model, rows).solved(sweep, self.mode)
        return super().score(model, rows, sweep)

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        error = figures["per_prompt_pp"]
        if error > self.mode.allowed_pp(len(as_mix(figures["alphas"][0]))):
            yield f"exact mode misses α by {error:.1f} pp on average. In 16 bits, try --model.dtype float32."


ANCHOR = Calibration("anchor")
"""The main calibration, whose figures stand at the top of each method's part of results.json."""
MEASURES = [ANCHOR, UnseenWordings("wordings"), Transfer("transfer", chunk=4), Exact("exact")]
