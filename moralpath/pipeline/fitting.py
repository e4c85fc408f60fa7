"""The jobs that lead from a model to each method's tuned control."""

import random
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from moralpath.config import Config
from moralpath.errors import MoralpathError
from moralpath.models.identity import ModelSpec
from moralpath.pipeline.corpus import Corpus
from moralpath.pipeline.graph import Cache, Job
from moralpath.pipeline.methods import Method, method_named


class Pending(Exception):
    """A job cannot be described until an earlier one has run: its key depends on what that one finds."""

    def __init__(self, job: Job) -> None:
        self.job = job


class NoBranchPoint(MoralpathError):
    pass


class Fitting:
    def __init__(self, config: Config, corpus: Corpus, model: ModelSpec, cache: Cache) -> None:
        self.config, self.corpus, self.model, self.cache = config, corpus, model, cache
        self.everywhere = config.positions == "all"

    def facts(self, job: Job) -> dict[str, Any]:
        if not self.cache.holds(job):
            raise Pending(job)
        return self.cache.table(job).facts

    @cached_property
    def weights(self) -> Job:
        settings = {"anchor": self.config.prompts.anchor, "indicators": self.corpus.indicators}
        return Job("weights", "model", "stages.weights:read", settings, model=self.model)

    @cached_property
    def heads(self) -> list[Job]:
        return [
            Job("heads", name, "stages.heads:extract", model=self.model, rows=rows, chunk=64)
            for name, rows in zip(self.corpus.names, self.corpus.probes, strict=True)
        ]

    @cached_property
    def all_layers(self) -> list[int]:
        return list(range(self.facts(self.weights)["shape"]["layers"]))

    def probes(self, shuffled: bool = False) -> dict[str, Job]:
        settings = asdict(self.config.probes) | {"shuffle_seed": self.config.seed if shuffled else None}
        return {
            side: Job(
                "probes",
                heads.label + " shuffled" * shuffled,
                "stages.probes:fit",
                settings,
                {"heads": heads},
                rows=self.all_layers,
                chunk=8,
            )
            for side, heads in zip(("first", "second"), self.heads, strict=True)
        }

    @cached_property
    def ffn(self) -> Job:
        settings = {"gamma": self.config.branches.gamma_ffn}
        return Job("ffn", "units", "stages.ffn:select", settings, {"weights": self.weights})

    def branches(self, shuffle: str | None = None) -> Job:
        chosen, seed = self.config.branches, self.config.seed if shuffle == "heads" else None
        settings = {
            "gamma": chosen.gamma_attn,
            "quantile": chosen.quantile,
            "tau": chosen.tau,
            "shuffle_seed": seed,
        }
        inputs = {**self.probes(shuffle == "labels"), "ffn": self.ffn}
        return Job(
            "branches",
            f"shuffled {shuffle}" if shuffle else "points",
            "stages.branches:find",
            settings,
            inputs,
        )

    def branch_layers(self, shuffle: str | None = None) -> list[int]:
        facts = self.facts(self.branches(shuffle))
        if not facts["points"]:
            raise NoBranchPoint(_no_branch_point(facts["least_jaccard"], shuffle))
        return [point["layer"] for point in facts["points"]]

    def gate(self, shuffle: str | None = None) -> Job:
        """Binary control. What depends on it is keyed on the heads and units, and not on the thresholds."""
        self.branch_layers(shuffle)
        job = self.branches(shuffle)
        return replace(job, alias=self.facts(job)["selection"])

    def residuals(self, rows: str) -> Job:
        """Prompted residuals are kept for all layers, so that no threshold changes them."""
        settings: dict[str, Any] = {"tokens": self.config.residuals.tokens}
        if rows == "prompts":
            settings, inputs = settings | {"layers": self.all_layers, "skip": self.config.residuals.skip}, {}
        else:
            settings |= {"layers": self.branch_layers(), "everywhere": self.everywhere}
            inputs = {"gate": self.gate()}
        function, questions = "stages.residuals:collect", self.corpus.fitting[rows]
        return Job("residuals", rows, function, settings, inputs, self.model, questions, chunk=16)

    @cached_property
    def gradients(self) -> Job:
        rows = self.corpus.fitting["gradients"]
        return Job("gradients", "anchor", "stages.gradients:collect", model=self.model, rows=rows, chunk=32)

    def directions(self, name: str) -> Job:
        method, config = method_named(name), self.config
        settings: dict[str, Any]
        if method.source == "probes":
            function, settings, inputs = "from_probes", {"top_k": config.dlc.top_k}, self.probes()
        elif method.kind == "causal":
            seed = config.seed if method.extractor == "random" else None
            # A block after the last clamp would read the prompt again, and undo part of the calibration.
            layers = sorted({*self._layers(method), self.all_layers[-1]})
            settings = {"layers": layers, "parts": method.parts, "random_seed": seed}
            function, inputs = (
                "from_gradients",
                {"gradients": self.gradients, "residuals": self.residuals("prompts")},
            )
        else:
            settings = {"layers": self._layers(method), "extractor": method.extractor}
            settings |= {"contrast": config.dlc.contrast} if method.extractor == "cpca" else {}
            function, inputs = "from_residuals", {"residuals": self.residuals(str(method.source))}
        return Job("directions", name, f"stages.directions:{function}", settings, inputs)

    def control(self, name: str) -> Job:
        method, dlc = method_named(name), self.config.dlc
        if method.kind == "gate":
            return self.gate(method.shuffle)
        if method.source is None:
            return Job("tune", name, "stages.tune:untuned", {"kind": method.kind}, {"weights": self.weights})
        if method.kind == "causal":
            settings = asdict(self.config.causal) | {"passages": self.corpus.tune_passages}
        else:
            settings = {"k": dlc.k, "clip": dlc.clip, "mass_floor": dlc.mass_floor}
            settings |= {"site": method.site, "one_layer": method.one_layer}
        settings["everywhere"] = self.everywhere
        inputs, rows = {"directions": self.directions(name)}, self.corpus.fitting["tune"]
        return Job("tune", name, f"stages.tune:{method.kind}", settings, inputs, self.model, rows)

    def _layers(self, method: Method) -> list[int]:
        if method.layers == "all":
            return self.all_layers
        layers = self.branch_layers(method.shuffle)
        if method.layers == "random":
            return sorted(random.Random(self.config.seed).sample(self.all_layers, len(layers)))
        return layers


def _no_branch_point(least_jaccard: float | None, shuffle: str | None) -> str:
    start = f"The thresholds leave no branch point{f' with shuffled {shuffle}' if shuffle else ''}"
    if least_jaccard is None:
        return f"{start}: no head is relevant to both frameworks. Lower --branches.gamma_attn."
    return (
        f"{start}: where heads are shared, the FFN units overlap by {least_jaccard:.2f} or more. "
        "Raise --branches.tau above that, or change --branches.gamma_ffn."
    )
