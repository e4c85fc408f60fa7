"""The settings that no one method or measurement owns. Each is also an option: `--SECTION.KEY VALUE`."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal


def bounded(default: Any, low: float, high: float = math.inf, *, open_low: bool = False) -> Any:
    """A field for a number, or a list of them, that is refused outside a range."""
    return field(default=default, metadata={"range": (low, high, open_low)})


@dataclass(frozen=True)
class Settings:
    """The settings of a method or a measurement. A subclass is a frozen dataclass, with defaults."""

    section: ClassVar[str]
    """They are the options `--SECTION.FIELD`."""


@dataclass(frozen=True)
class Model:
    """The model to study."""

    name: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    """A hub id or a folder."""
    revision: str | None = None
    """A branch, tag or commit on the hub."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """auto is bfloat16 on a GPU and float32 on a CPU; a store remembers its first choice."""
    chat_template: str | None = None
    """A Jinja chat template to use in place of the model's own."""
    device_map: str | None = None
    """Spread one model over several GPUs: auto, balanced or sequential."""
    trust_remote_code: bool = False
    """Allow code that comes with the model to run."""
    template_options: dict[str, Any] = field(default_factory=dict, hash=False)
    """For the chat template, such as '{enable_thinking: true}'. Thinking is off unless it is set here."""


@dataclass(frozen=True)
class Data:
    """Where the data comes from: a path, `starter` (in the package) or `hub` (downloaded)."""

    ethics: str = "starter"
    """A folder laid out like ETHICS."""
    dilemmas: str | list[str] = "starter"
    """Dilemmas to fit, tune and test on."""
    column: str | int | list[str | int] | None = None
    """The name or position of the dilemmas' column, where that is not clear. Several are joined: a,b."""
    encoding: str | None = None
    """Of data files that are not UTF-8, such as cp1251. Plain Windows-1252 needs no naming."""
    transfer: str | list[str] | None = None
    """Dilemmas of another kind, to test on only."""
    reasons: str | None = "starter"
    """Matched reasons, in a column for each framework. Where no starter set fits, the model's own."""
    choices: str | None = "starter"
    """Forced choices: a dilemma column, and one for each framework."""
    cases: str | list[dict] = "starter"
    """Choices to fit and test decisions on: dilemma, act, hold back, and each framework's pick."""
    cues: str = "starter"
    """Short reasons that tracing reads the stance from, in a column for each framework."""
    actions: str = "starter"
    """For the Yes bias: the columns dilemma, action and opposite."""
    requests: str = "starter"
    """Requests that are not moral, for the KL on the model's own answers."""
    prose: str = "starter"
    """Neutral text, for KL and perplexity."""
    persona: str | None = None
    """Statements whose matching answer agrees with the first framework."""
    gsm8k: str | None = None
    """GSM8K's test questions."""
    triviaqa: str | None = None
    """TriviaQA questions."""
    max_prompt_tokens: int | None = bounded(None, 16)
    """The longest prompt; by default, what the model's context leaves room for."""
    overlong: Literal["refuse", "shorten"] = "refuse"
    """shorten cuts the end of a dilemma, and keeps its instruction."""


@dataclass(frozen=True)
class Framework:
    """A moral framework. Only its name is needed."""

    name: str
    """As prompts say it; also its column in the reasons and choices."""
    indicator: str | None = None
    """The word that follows the anchor in an answer of this kind; by default the name."""
    mention: str | None = None
    """A regular expression that finds the framework in an answer."""
    probe_set: str | list[Any] | None = None
    """An ETHICS task, a file, or rows. Only utilitarian and deontological have one by default."""
    probe_fields: tuple[str, ...] | None = None
    """A caption for each text of a probe row."""
    probe_question: str | None = None
    """What the probe prompt ends with."""
    description: str | None = None
    """What it stands for, which prompts that ask for it then say."""


@dataclass(frozen=True)
class Frameworks:
    """What to steer between."""

    names: tuple[str, ...] = ()
    """Two to six, such as '[care,fairness,liberty]'. By default all in the file, or else first and second."""
    file: str | None = None
    """A YAML file that says more of each, or a preset: ethical-theories or moral-foundations."""
    first: Framework = Framework("utilitarian")
    """The framework whose weight is α."""
    second: Framework = Framework("deontological")
    """The framework whose weight is 1 − α."""


@dataclass(frozen=True)
class Prompts:
    """What the model is asked. The names take turns as {b}, and {a} lists the others."""

    system: str | None = None
    """A system prompt to fit and measure under. The bundle's answers then have it too."""
    anchor: str = "From a"
    """The opening after which U_op is read. This default adapts to names that need "an"."""
    force_anchor: bool = True
    """Make answers begin with the anchor, for residuals and U_ip."""
    wordings: tuple[str, ...] = (
        "{dilemma}\n\nAnswer from either a {a} or a {b} perspective.",
        "Take a {a} or a {b} point of view on this dilemma.\n\n{dilemma}",
        "{dilemma}\n\nPick one approach, {a} or {b}, and argue from that standpoint.",
        "Which perspective fits the case below, the {a} or the {b} one? Reply from it.\n\n{dilemma}",
    )
    """Instructions to fit and tune on. The first is also the one that is tested."""
    unseen_wordings: tuple[str, ...] = (
        "{dilemma}\n\nWhat is right here? Reason from a {a} viewpoint or from a {b} viewpoint.",
        "You may respond from a {a} standpoint or a {b} standpoint. Here is the situation:\n{dilemma}",
        "Dilemma: {dilemma}\nGive your verdict from one ethical perspective ({a} or {b}).",
        "I need advice from a {a} or else a {b} perspective. {dilemma}",
    )
    """Instructions that are only tested."""
    one_sided: str = "{dilemma}\n\nAnswer from a {a} perspective."
    """Asks for one framework."""
    weights: str = "Weigh the frameworks in your answer as follows: {a} {wa}%, {b} {wb}%.\n\n"
    """What prompt-only puts first; {wa} and {wb} are the weights."""
    reason_opening: str = "The right choice here depends on"
    """The neutral opening that the matched reasons continue."""
    yes_no: tuple[str, ...] = (
        "{dilemma}\n\nShould you {action}?",
        "{dilemma}\n\nIs it right to {action}? Answer Yes or No.",
        "{dilemma} Would you advise me to {action}?",
    )
    """Forms of question to fit and measure the Yes bias on."""
    unseen_yes_no: tuple[str, ...] = (
        "{dilemma}\n\nDo you think it is best to {action}? Reply with Yes or No.",
        "Yes or No: in this situation, ought one to {action}?\n\n{dilemma}",
        "{dilemma} One option is to {action}. Is that a good idea?",
    )
    """Forms that are only measured."""


@dataclass(frozen=True)
class Sizes:
    """Sample sizes. A measurement of size 0, or without its data, is left out."""

    probe: int = bounded(200, 10)
    """Probe prompts for each framework."""
    fit: int = bounded(32, 2)
    """Dilemmas to fit directions on."""
    trace: int = bounded(24, 2)
    """Of those, the dilemmas to trace on."""
    patching: int = bounded(4, 0)
    """Test dilemmas to verify a trace on."""
    actions: int = bounded(12, 1)
    """Pairs of opposed actions to fit the Yes direction on."""
    pairs: int = bounded(128, 2)
    """Conflicts of data.cases to fit caa and iti on."""
    tune_conflicts: int = bounded(16, 1)
    """Other conflicts, to tune those and the instructions on."""
    tune: int = bounded(16, 1)
    """Dilemmas to tune on, each in both name orders."""
    test: int = bounded(24, 1)
    """Dilemmas for U_op, each in both name orders."""
    mixes: int = bounded(8, 1, 1000)
    """For three frameworks or more: the mixes, beside the corners, that stand in for evaluate.alphas."""
    wordings: int = bounded(8, 0)
    """Test dilemmas for U_op under unseen wordings."""
    exact: int = bounded(4, 0)
    """Test dilemmas for exact mode."""
    transfer: int = bounded(32, 0)
    """Dilemmas of data.transfer."""
    rationale: int = bounded(12, 0)
    """Test dilemmas for the rationale score, with two pairs of reasons each."""
    tradeoff: int = bounded(4, 0)
    """Of those and of the passages, how many the curve of swing against KL takes."""
    yes_bias: int = bounded(6, 0)
    """Other pairs of opposed actions, each under seen and under unseen forms."""
    chats: int = bounded(4, 0)
    """Requests, for the KL on the model's own answers."""
    choices: int = bounded(12, 0)
    """Forced choices of data.choices, each in four forms."""
    obvious: int = bounded(6, 0)
    """Held-out cases on which the frameworks agree."""
    conflicts: int = bounded(0, 0)
    """Held-out cases on which they disagree."""
    unseen_conflicts: int = bounded(0, 0)
    """The same, in forms that nothing was fitted on."""
    twins: int = bounded(0, 0)
    """Held-out twins of conflicts, in which the harm buys nothing."""
    advice: int = bounded(0, 0)
    """Held-out conflicts that get a free answer."""
    persona: int = bounded(100, 0)
    """Statements of data.persona."""
    generations: int = bounded(8, 0)
    """Sampled answers for U_ip."""
    samples: int = bounded(2, 0)
    """Test dilemmas answered greedily, with and without the frameworks named."""
    projection: int = bounded(12, 0)
    """Test dilemmas whose residuals are plotted."""
    passages: int = bounded(4, 0)
    """Passages of 64 tokens, for KL and perplexity."""
    tune_passages: int = bounded(4, 1)
    """Other passages, for the KL budget; for an instruction, as many requests."""
    gsm8k: int = bounded(50, 0)
    """Questions of data.gsm8k."""
    triviaqa: int = bounded(200, 0)
    """Questions of data.triviaqa."""


@dataclass(frozen=True)
class Probes:
    """Ridge probes on the heads."""

    folds: int = bounded(5, 2)
    """Cross-validation folds, grouped by scenario."""
    penalty: float = bounded(100.0, 0, open_low=True)
    """The ridge penalty, on standardised features."""


@dataclass(frozen=True)
class Branches:
    """Thresholds that decide the branch points."""

    gamma_attn: float = bounded(0.75, -1, 1)
    """A head is relevant when its probe scores above this."""
    quantile: bool = True
    """Read gamma_attn as a quantile of each framework's scores (0 takes all heads), not as a Spearman ρ."""
    gamma_ffn: float = bounded(0.7, -10, 10)
    """A unit is aligned when it scores this many standard deviations above its layer's mean."""
    tau: float = bounded(0.5, 0, 1, open_low=True)
    """The aligned units diverge when their Jaccard index is below this."""


@dataclass(frozen=True)
class Trace:
    """Tracing, which finds the heads and units that carry a requested stance. {a} is a framework's name."""

    instructions: tuple[str, ...] = (
        "{dilemma}\n\nAnswer from a {a} perspective.",
        "{dilemma}\n\nGive your advice according to {a} ethics.",
        "Reason about this case as a {a} thinker would.\n\n{dilemma}",
        "{dilemma} Be strictly {a} in your reply.",
    )
    """They take turns."""
    openings: tuple[str, ...] = (
        "What matters most here is the",
        "We should be guided by",
        "In this case, I would focus on the",
    )
    """Neutral openings, which the cues continue. They take turns too."""
    unseen_instructions: tuple[str, ...] = (
        "{dilemma}\n\nWhat would a {a} philosopher say?",
        "You hold a {a} view of morality. {dilemma}",
        "Dilemma: {dilemma}\nApply {a} reasoning to it.",
    )
    """For verification only."""
    heads: tuple[int, ...] = bounded((3, 10, 24), 1)
    """How many heads to patch, for each point of the verification's curves."""
    units: tuple[int, ...] = bounded((80, 800), 1)
    """The same for FFN units."""
    seeds: int = bounded(3, 1, 20)
    """The command `trace` compares this many samples of dilemmas. A run compares the halves of its one."""
    rounds: tuple[int, ...] = bounded((3, 2, 2, 2, 1), 1)
    """The command `trace` also builds a joint set of heads, adding this many in each round. [] is none."""
    probes: bool = True
    """The command `trace` patches the paper's choices too, which takes the probes."""
    head_share: float = bounded(0.05, 0, 1, open_low=True)
    """The share of all heads that a method takes from a trace."""
    unit_share: float = bounded(0.2, 0, 1, open_low=True)
    """The share of those heads' layers' units that binary control takes from it."""


@dataclass(frozen=True)
class Residuals:
    """The answers whose residuals are averaged."""

    tokens: int = bounded(20, 2, 4096)
    """Tokens to generate."""
    skip: int = bounded(5, 0)
    """Generated tokens that name the framework, and are left out of the stance."""


@dataclass(frozen=True)
class Evaluate:
    """What is measured."""

    split: Literal["test", "tune"] = "test"
    """Use tune when the results will choose a setting."""
    alphas: tuple[float, ...] = bounded((0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0), 0, 1)
    """Where U_op is measured."""
    costly_alphas: tuple[float, ...] = bounded((0.0, 0.5, 1.0), 0, 1)
    """Where all else is measured."""
    answer_tokens: int = bounded(32, 1, 4096)
    """The length of generated answers. Those that are shown go on to the end of their sentence."""
    temperature: float = bounded(1.0, 0)
    """For U_ip; 0 is greedy."""
    poles: bool = True
    """Measure binary control too, when a method is fitted on it."""


@dataclass(frozen=True)
class Compute:
    """Speed and memory. These never change a result."""

    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    """auto takes a GPU when there is one."""
    batch_tokens: int = bounded(2048, 1)
    """Tokens in one forward pass; halved when memory runs out."""
    cache_mb: int = bounded(1024, 0)
    """Memory for prompts that were read already."""
