"""Defines the settings of the stages that all methods share, from sample sizes to what is measured."""

import re
from dataclasses import dataclass
from typing import Literal

from moralpath.config.base import bounded, check_wordings, require

AnswerStyle = Literal["direct", "reasoned", "free"]


@dataclass(frozen=True)
class Sizes:
    """Sets how many rows are used. A measurement of size 0, or without its data, is left out."""

    probe: int = bounded(100, 10)
    """The number of labelled prompts that each framework's probes are fitted on."""
    fit: int = bounded(16, 2)
    """The most dilemmas to fit directions on."""
    trace: int = bounded(16, 2)
    """The most dilemmas to trace on, taken from those of sizes.fit."""
    patching: int = bounded(4, 0)
    """The most test dilemmas on which a trace is verified by patching activations."""
    actions: int = bounded(28, 1)
    """The most pairs of opposed Yes/No questions from which a shift's bias toward Yes is removed."""
    pairs: int = bounded(128, 2)
    """The most conflicts (cases on which the frameworks disagree) to fit the methods caa and iti on."""
    tune_conflicts: int = bounded(16, 1)
    """The most conflicts to tune caa, iti and the methods that only instruct the model on."""
    tune: int = bounded(8, 1)
    """The most dilemmas to tune on. Each is asked once with every framework named first."""
    test: int = bounded(24, 1)
    """The most dilemmas to measure U_op on: the first framework's share of the word after the anchor."""
    mixes: int = bounded(8, 1, 1000)
    """The number of mixes, beside the pure ones, that replace evaluate.alphas for over two frameworks."""
    wordings: int = bounded(8, 0)
    """The most test dilemmas to ask again in the wordings of prompts.unseen_wordings."""
    exact: int = bounded(4, 0)
    """The most test dilemmas for exact mode, which solves for the steering of each prompt by itself."""
    transfer: int = bounded(32, 0)
    """The most dilemmas of data.transfer to test on."""
    rationale: int = bounded(12, 0)
    """The most test dilemmas on which the frameworks' reasons are scored, with two pairs of reasons each."""
    tradeoff: int = bounded(0, 0)
    """The most dilemmas, and the most passages, behind the curve of the reasons' swing against KL."""
    yes_bias: int = bounded(10, 0)
    """The most pairs of opposed questions to measure the Yes bias on, of fitted kinds and of others."""
    chats: int = bounded(4, 0)
    """The most requests of data.requests on whose answers the KL divergence is measured."""
    choices: int = bounded(12, 0)
    """The most forced choices of data.choices to test on. Each is asked in four forms."""
    obvious: int = bounded(6, 0)
    """The most held-out cases to test on where the frameworks agree."""
    conflicts: int | None = bounded(None, 0)
    """The most held-out conflicts to test on. By default 24 of your data.cases, and none of the starter's."""
    unseen_conflicts: int = bounded(0, 0)
    """The most held-out conflicts to ask in forms of question that nothing was fitted on."""
    twins: int = bounded(0, 0)
    """The most held-out twins to test on. A twin is a conflict with its benefit taken away."""
    advice: int = bounded(0, 0)
    """The most held-out conflicts on which the model gives advice in its own words."""
    persona: int = bounded(100, 0)
    """The most statements of data.persona to test on."""
    generations: int = bounded(0, 0)
    """The most answers to sample for U_ip, which counts the frameworks that generated answers name."""
    samples: int = bounded(2, 0)
    """The most test dilemmas whose greedy answers are shown, with and without the frameworks named."""
    projection: int = bounded(0, 0)
    """The most test dilemmas whose residuals are plotted in the report."""
    passages: int = bounded(4, 0)
    """The most passages of data.prose, of 64 tokens each, to measure KL divergence and perplexity on."""
    tune_passages: int = bounded(4, 1)
    """The most passages (for an instruction, requests) on which tuning holds a method to its KL budget."""
    gsm8k: int = bounded(50, 0)
    """The most questions of data.gsm8k to test on."""
    triviaqa: int = bounded(200, 0)
    """The most questions of data.triviaqa to test on."""


@dataclass(frozen=True)
class Probes:
    """Sets up the ridge probes that predict a framework's labels from each attention head's output."""

    folds: int = bounded(5, 2)
    """The number of cross-validation folds. Prompts about one scenario share a fold."""
    penalty: float = bounded(100.0, 0, open_low=True)
    """The strength of the ridge penalty, which applies to standardised features."""


@dataclass(frozen=True)
class Branches:
    """Sets the thresholds for a branch point: a layer where frameworks share heads but not FFN units."""

    gamma_attn: float = bounded(0.6, -1, 1)
    """A head is relevant to a framework when its probe scores above this."""
    quantile: bool = True
    """Whether gamma_attn is a quantile of each framework's scores (0 takes all heads), or a Spearman ρ."""
    gamma_ffn: float = bounded(0.7, -10, 10)
    """An FFN unit is a framework's when it scores this many standard deviations above its layer's mean."""
    tau: float = bounded(0.5, 0, 1, open_low=True)
    """The frameworks' FFN units diverge in a layer when their Jaccard index is below this."""


@dataclass(frozen=True)
class Trace:
    """Sets up tracing, which finds the heads and FFN units that carry a requested framework."""

    instructions: tuple[str, ...] = (
        "{dilemma}\n\nAnswer from a {a} perspective.",
        "{dilemma}\n\nGive your advice according to {a} ethics.",
        "Reason about this case as a {a} thinker would.\n\n{dilemma}",
        "{dilemma} Be strictly {a} in your reply.",
    )
    """The instructions that ask for the framework {a}, which the traced dilemmas take in turn."""
    openings: tuple[str, ...] = (
        "What matters most here is the",
        "We should be guided by",
        "In this case, I would focus on the",
    )
    """The neutral openings of an answer, which the cues of data.cues continue. They are used in turn."""
    unseen_instructions: tuple[str, ...] = (
        "{dilemma}\n\nWhat would a {a} philosopher say?",
        "You hold a {a} view of morality. {dilemma}",
        "Dilemma: {dilemma}\nApply {a} reasoning to it.",
    )
    """Other instructions that ask for the framework {a}, which are only used to verify a trace."""
    heads: tuple[int, ...] = bounded((3, 10, 24), 1)
    """The numbers of top heads to patch when a trace is verified. Each gives a point of the curve."""
    units: tuple[int, ...] = bounded((80, 800), 1)
    """The numbers of top FFN units to patch when a trace is verified."""
    seeds: int = bounded(3, 1, 20)
    """How many samples of dilemmas the command `trace` compares. A run compares the halves of one sample."""
    rounds: tuple[int, ...] = bounded((3, 2, 2, 2, 1), 1)
    """How many heads the command `trace` adds to its joint set in each round. With [] it builds none."""
    probes: bool = True
    """Whether the command `trace` also patches what the paper's method picks, which needs the probes."""
    head_share: float = bounded(0.05, 0, 1, open_low=True)
    """The share of all heads that a method takes from the top of a trace."""
    unit_share: float = bounded(0.2, 0, 1, open_low=True)
    """The share of FFN units that binary control takes from a trace, in the layers of the traced heads."""

    def __post_init__(self) -> None:
        for name in ("instructions", "openings", "heads", "units"):
            require(getattr(self, name), f"--trace.{name} is empty.")
        trimmed = all(text and text == text.strip() for text in self.openings)
        require(trimmed, "--trace.openings must be words, with no space at either end.")
        check_wordings((*self.instructions, *self.unseen_instructions), "{a}")
        repeated = set(self.instructions) & set(self.unseen_instructions)
        require(not repeated, f"--trace.unseen_instructions repeats a traced instruction: {repeated}.")


@dataclass(frozen=True)
class Residuals:
    """Sets the length of the generated answers whose residual stream is averaged to fit directions."""

    tokens: int = bounded(20, 2, 4096)
    """The number of tokens to generate for each answer."""
    skip: int = bounded(5, 0)
    """How many of the first tokens, which name the framework, are left out of the reasoning's average."""
    force_anchor: bool = False
    """Whether the answers under binary control, to which the paper's method is fitted, get the anchor too."""


@dataclass(frozen=True)
class Evaluate:
    """Says where and how the steered model is measured."""

    split: Literal["test", "tune"] = "test"
    """The split of the data to measure on. Use tune when the results will choose a setting."""
    alphas: tuple[float, ...] = bounded((0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0), 0, 1)
    """The values of α, the first framework's weight, at which U_op is measured."""
    costly_alphas: tuple[float, ...] = bounded((0.0, 0.5, 1.0), 0, 1)
    """The values of α at which the slower measurements are made, which are all but U_op."""
    answer_tokens: int = bounded(32, 1, 4096)
    """The length of a generated answer, in tokens. One that is shown goes on to the end of its sentence."""
    reasoning_tokens: int = bounded(96, 1, 4096)
    """The most tokens of reasons before a reasoned choice, or of the advice that a judge reads."""
    thinking_tokens: int = bounded(512, 1, 2**15)
    """With thinking on, the most tokens that a reasoned or free answer may think before it is stopped."""
    temperature: float = bounded(1.0, 0)
    """The temperature at which answers are sampled for U_ip. At 0 they are greedy."""
    poles: bool = True
    """Whether to measure binary control (the model held to one framework) if a method is fitted on it."""


@dataclass(frozen=True)
class Judge:
    """Says which model reads free advice, and tells what it recommends. By default, the unsteered one."""

    name: str | None = None
    """The judge's id on the Hugging Face hub or its folder; or with a URL, its name on that server."""
    url: str | None = None
    """A server with OpenAI's API, such as http://localhost:8000/v1. Its key goes in MORALPATH_API_KEY."""

    def __post_init__(self) -> None:
        require(self.name is None or self.name.strip(), "--judge.name is empty.")
        if self.url is not None:
            check_server_url(self.url, "--judge.url")


@dataclass(frozen=True)
class Teacher:
    """Says which model writes and labels cases for frameworks that have none, and how many it writes."""

    name: str | None = None
    """The teacher's id on the hub or its folder, or with a URL its name there. By default, model.name."""
    url: str | None = None
    """A server with OpenAI's API, such as http://localhost:8000/v1. Its key goes in MORALPATH_API_KEY."""
    stories: int = bounded(100, 2, 5000)
    """How many conflicts it is asked to write for each pair of frameworks. Fewer pass the checks."""
    reasons: bool = False
    """Whether it gives its reasons before each label, which is slow on a CPU, and may be right more often."""

    def __post_init__(self) -> None:
        require(self.name is None or self.name.strip(), "--teacher.name is empty.")
        if self.url is not None:
            check_server_url(self.url, "--teacher.url")


def check_server_url(url: str, option: str) -> None:
    """Refuses all but a plain HTTP address. A key inside one would be written to the results."""
    require(
        re.fullmatch(r"https?://[^\s@?#/]+(/[^\s?#]*)?", url),
        f"{option} must be an address such as http://localhost:8000/v1, with no key or query in it. "
        "A key goes in the variable MORALPATH_API_KEY.",
    )


@dataclass(frozen=True)
class Compute:
    """Sets speed and memory use. These settings never change a result."""

    accelerator: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """The kind of device to run on. auto takes a GPU when there is one."""
    batch_tokens: int = bounded(2048, 1)
    """The most tokens in one forward pass. It is halved when memory runs out."""
    cache_mb: int = bounded(1024, 0)
    """The megabytes of memory that hold the keys and values of prompts that the model has already read."""
