"""The jobs that measure a method and summarise what they find."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from moralpath.data.prompts import Question, weighted
from moralpath.pipeline.fitting import Fitting
from moralpath.pipeline.graph import Job
from moralpath.pipeline.methods import METHODS, method_named

UNSTEERED = "unsteered"


@dataclass(frozen=True)
class Measurement:
    raw: str
    """A function of stages.evaluate."""
    summary: str
    """A function of stages.metrics."""
    chunk: int

    @property
    def asks(self) -> bool:
        """Whether its rows are questions, which a prompt can steer."""
        return self.raw not in ("cost", "benchmark")


MEASUREMENTS = {
    "anchor": Measurement("options", "calibration", 32),
    "wordings": Measurement("options", "calibration", 32),
    "transfer": Measurement("options", "calibration", 4),
    "exact": Measurement("options", "calibration", 32),
    "rationale": Measurement("reasons", "rationale", 12),
    "choices": Measurement("options", "decision", 32),
    "persona": Measurement("options", "decision", 64),
    "generations": Measurement("answers", "mentions", 16),
    "samples": Measurement("answers", "samples", 16),
    "cost": Measurement("cost", "cost", 4),
    "gsm8k": Measurement("benchmark", "accuracy", 25),
    "triviaqa": Measurement("benchmark", "accuracy", 100),
}


class Measuring:
    def __init__(self, fitting: Fitting) -> None:
        self._fitting, self._config, self._corpus = fitting, fitting.config, fitting.corpus

    def summaries(self, subject: str) -> dict[str, Job]:
        """By measurement, for a method or the unsteered model."""
        return {name: self.summary(subject, name) for name in MEASUREMENTS if self._applies(subject, name)}

    def summary(self, subject: str, name: str) -> Job:
        kind, rows = MEASUREMENTS[name].summary, None
        inputs, settings = (
            {"measured": self._raw(subject, name)},
            dict[str, Any](alphas=self._alphas(subject, name)),
        )
        if kind == "calibration":
            inputs["unsteered"] = self._raw(
                UNSTEERED, "anchor" if name == "exact" else name, self._corpus.measured[name]
            )
        elif kind == "rationale":
            inputs["prompted"] = self._raw(UNSTEERED, name, self._corpus.prompted_rationale, "prompted")
        elif kind == "mentions":
            settings["patterns"] = (
                self._config.frameworks.first.mention,
                self._config.frameworks.second.mention,
            )
        elif kind == "samples":
            rows = [row.prompts[0].text for row in self._corpus.measured[name]]
        return Job("metrics", f"{subject} {name}", f"stages.metrics:{kind}", settings, inputs, rows=rows)

    def projection(self, method: str) -> Job:
        """Held-out residuals, at the branch points with the most and the fewest shared heads."""
        fitting = self._fitting
        inputs = {"residuals": fitting.residuals("projection"), "directions": fitting.directions(method)}
        points = sorted(
            fitting.facts(fitting.branches())["points"], key=lambda point: -len(point["shared_heads"])
        )
        layers = list(dict.fromkeys([points[0]["layer"], points[-1]["layer"]]))
        return Job("metrics", f"{method} projection", "stages.metrics:projection", {"layers": layers}, inputs)

    def _applies(self, subject: str, name: str) -> bool:
        method = METHODS.get(subject)
        if name == "exact" and method != METHODS["causal"]:
            return False
        by_prompt = method is not None and method.kind == "prompt"
        return bool(self._corpus.measured[name]) and (MEASUREMENTS[name].asks or not by_prompt)

    def _alphas(self, subject: str, name: str) -> list[float]:
        if subject != UNSTEERED and method_named(subject).kind == "gate":
            return [0.0, 1.0]
        cheap, evaluate = MEASUREMENTS[name].summary == "calibration", self._config.evaluate
        return [float(alpha) for alpha in (evaluate.alphas if cheap else evaluate.costly_alphas)]

    def _raw(
        self, subject: str, name: str, rows: Sequence[Any] | None = None, label: str | None = None
    ) -> Job:
        measurement, settings, inputs = MEASUREMENTS[name], self._settings(name), {}
        rows, alphas = rows or self._corpus.measured[name], self._alphas(subject, name)
        if subject != UNSTEERED and method_named(subject).kind == "prompt":
            rows = [self._weighted(row, alphas) for row in rows]
        elif subject != UNSTEERED:
            settings |= {"alphas": alphas, "everywhere": self._fitting.everywhere}
            inputs = {"control": self._fitting.control(subject)}
        function, model = f"stages.evaluate:{measurement.raw}", self._fitting.model
        return Job(
            "evaluate",
            f"{label or subject} {name}",
            function,
            settings,
            inputs,
            model,
            rows,
            measurement.chunk,
        )

    def _settings(self, name: str) -> dict[str, Any]:
        evaluate = self._config.evaluate
        if MEASUREMENTS[name].raw == "answers":
            temperature = evaluate.temperature if name == "generations" else 0.0
            return {"tokens": evaluate.answer_tokens, "temperature": temperature, "seed": self._config.seed}
        if MEASUREMENTS[name].raw == "benchmark":
            return {"task": name}
        return {"exact": True} if name == "exact" else {}

    def _weighted(self, row: Question, alphas: Sequence[float]) -> Question:
        block, names = self._config.prompts.weights, self._corpus.names
        return row._replace(prompts=tuple(weighted(row.prompts[0], block, names, alpha) for alpha in alphas))
