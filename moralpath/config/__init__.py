"""Defines a run's settings. Each is also an option, `--SECTION.KEY VALUE`, with its docstring as help."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeVar

from moralpath.config.base import Settings, bounded, check_ranges, require
from moralpath.config.inputs import Data, Framework, Frameworks, Model, Prompts, check_frameworks
from moralpath.config.stages import (
    AnswerStyle,
    Branches,
    Compute,
    Evaluate,
    Judge,
    Probes,
    Residuals,
    Sizes,
    Teacher,
    Trace,
)
from stores.files import local_path

__all__ = ["Config", "Framework", "Settings", "bounded", "check_frameworks", "require"]

S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Config:
    """Holds every setting of a run."""

    model: Model = field(default_factory=Model)
    data: Data = field(default_factory=Data)
    frameworks: Frameworks = field(default_factory=Frameworks)
    prompts: Prompts = field(default_factory=Prompts)
    sizes: Sizes = field(default_factory=Sizes)
    probes: Probes = field(default_factory=Probes)
    branches: Branches = field(default_factory=Branches)
    trace: Trace = field(default_factory=Trace)
    residuals: Residuals = field(default_factory=Residuals)
    evaluate: Evaluate = field(default_factory=Evaluate)
    judge: Judge = field(default_factory=Judge)
    teacher: Teacher = field(default_factory=Teacher)
    compute: Compute = field(default_factory=Compute)
    methods: tuple[str, ...] = ("paper", "causal", "traced")
    """The methods to fit and measure. The default leaves out any that the frameworks or model rule out."""
    answer: AnswerStyle = "direct"
    """How the model answers a choice: at once, after its reasons, or as free advice that a judge reads."""
    positions: Literal["answer", "all"] = "answer"
    """Which tokens are steered: answer starts at the prompt's last token, and all takes every position."""
    seed: int = bounded(0, 0, 2**32 - 1)
    """The random seed, which decides the rows that are drawn from each split, and the random controls."""
    store: str = "store"
    """The folder that caches every stage's results, so that a later run computes only what is new."""
    out: str = "out"
    """The folder that gets the report, the results and the bundles."""
    devices: int = bounded(1, 1, 256)
    """The number of processes on this machine that share the work, each with a GPU if there are GPUs."""
    logger: Literal["csv", "tensorboard", "wandb"] | None = "csv"
    """The Lightning logger that gets the losses of a method that trains. It writes under OUT/logs."""
    sections: Mapping[str, Settings] = field(default_factory=dict)
    """The settings of the methods and the measurements, by their section's name."""

    def of(self, kind: type[S]) -> S:
        """Returns the settings of a method or a measurement, given their class."""
        settings = self.sections.get(kind.section)
        return settings if isinstance(settings, kind) else kind()

    def as_dict(self) -> dict[str, Any]:
        """Returns the settings nested as a YAML file holds them."""
        settings = asdict(self)
        sections = settings.pop("sections")
        return settings | sections

    def __post_init__(self) -> None:
        check_ranges(self)
        for name, section in self.sections.items():
            check_ranges(section, f"{name}.")
        local_path(self.store, "--store")
        local_path(self.out, "--out")
        local_path(self.model.name, "--model.name")
        require(self.methods, "--methods is empty.")
        require(self.answer == "free" or self.judge == Judge(), "A judge is only used with --answer free.")
        for name in ("alphas", "costly_alphas"):
            alphas = list(getattr(self.evaluate, name))
            rising = len(alphas) > 1 and alphas == sorted(set(alphas))
            require(rising, f"--evaluate.{name} needs two or more values, in rising order.")
        require(
            self.branches.gamma_attn >= 0 or not self.branches.quantile,
            "--branches.gamma_attn is a quantile, from 0 to 1; for a ρ add --branches.quantile false.",
        )
        leaves_tokens = self.residuals.skip < self.residuals.tokens
        require(leaves_tokens, "--residuals.skip must be below --residuals.tokens.")
        require(self.devices == 1 or not self.model.device_map, "--model.device_map needs --devices 1.")
