"""Defines the settings for what goes into a run: the model, the data, the frameworks and the prompts."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from moralpath.config.base import bounded, check_wordings, require
from moralpath.errors import MoralpathError

# These are arguments of `apply_chat_template` itself, so they would never reach the template.
_RESERVED_OPTIONS = {
    "conversation",
    "messages",
    "chat_template",
    "tokenize",
    "add_generation_prompt",
    "conversations",
}


Dtype = Literal["auto", "float32", "bfloat16", "float16", "nf4"]


@dataclass(frozen=True)
class Model:
    """Says which language model to study, and how to load it."""

    name: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    """The model's id on the Hugging Face hub, or the folder that holds it."""
    revision: str | None = None
    """The branch, tag or commit of the model to take from the hub."""
    dtype: Dtype = "auto"
    """The weights' type. nf4 is 4 bits. auto is bfloat16 on a GPU that has it, or else float32."""
    chat_template: str | None = None
    """A Jinja chat template to use in place of the model's own."""
    device_map: str | None = None
    """How to spread one model over several GPUs: auto, balanced or sequential."""
    trust_remote_code: bool = False
    """Whether Python code that comes with the model may run."""
    template_options: dict[str, Any] = field(default_factory=dict, hash=False)
    """Variables for the chat template, such as '{enable_thinking: true}'. Thinking is off by default."""

    def __post_init__(self) -> None:
        check_template_options(self.template_options)


def check_template_options(options: Mapping[str, Any]) -> None:
    """Refuses an option that is not JSON, or that would not reach the chat template."""
    for name, value in options.items():
        require(name not in _RESERVED_OPTIONS, f"--model.template_options cannot set {name}.")
        try:
            json.dumps(value)
        except (TypeError, ValueError) as error:  # YAML reads 2025-01-01 as a date.
            raise MoralpathError(
                f"In --model.template_options, put the value of {name} in quotes."
            ) from error


@dataclass(frozen=True)
class Data:
    """Says where each kind of data is: a path, `starter` (in the package) or `hub` (downloaded)."""

    ethics: str = "starter"
    """The folder of labelled scenarios that the probes are fitted on, laid out like the ETHICS data set."""
    dilemmas: str | list[str] = "starter"
    """The moral dilemmas to fit, tune and test on, as a file or a list of texts."""
    column: str | int | list[str | int] | None = None
    """The name or position of the dilemmas' column, if it is not clear. Several, as a,b, are joined."""
    encoding: str | None = None
    """The text encoding of the data files, such as cp1251. It overrides the one that is detected."""
    transfer: str | list[str] | None = None
    """Dilemmas of another kind, which are only tested on, to see whether the steering carries over."""
    reasons: str | None = "starter"
    """Matched reasons to score, in a column for each framework. If no starter set fits, the model's own."""
    choices: str | None = "starter"
    """Forced choices to test on, with a column for the dilemma and one for each framework's action."""
    cases: str | list[dict] = "starter"
    """The cases to fit and test decisions on: a dilemma, act, hold back, and each framework's pick."""
    cues: str = "starter"
    """Short reasons, in a column for each framework, whose likelihood tells tracing which one is in use."""
    actions: str = "starter"
    """The opposed actions that reveal a bias toward Yes, in the columns dilemma, action and opposite."""
    requests: str = "starter"
    """Requests that are not about morals, to measure how far steering changes ordinary answers (KL)."""
    prose: str = "starter"
    """The neutral text on which the cost of steering is measured, as KL divergence and perplexity."""
    persona: str | None = None
    """Persona statements to test on, whose matching answer agrees with the first framework."""
    gsm8k: str | None = None
    """GSM8K's test questions, to measure whether the steered model can still do arithmetic."""
    triviaqa: str | None = None
    """TriviaQA's questions, to measure whether the steered model still recalls facts."""
    max_prompt_tokens: int | None = bounded(None, 16)
    """The most tokens that a prompt may have. By default it is what the model's context leaves room for."""
    overlong: Literal["refuse", "shorten"] = "refuse"
    """What to do with a prompt that is too long. shorten cuts its dilemma's end, not its instruction."""


@dataclass(frozen=True)
class Framework:
    """Describes a value or an ethical theory. Only its name is required."""

    name: str
    """The framework's name, as prompts say it and as its column in the data files is headed."""
    indicator: str | None = None
    """The word after the anchor that shows that an answer takes this framework. By default, its name."""
    mention: str | None = None
    """A regular expression that finds a mention of the framework in a generated answer."""
    probe_set: str | list[Any] | None = None
    """The probes' data: an ETHICS task, a file or rows. Only utilitarian and deontological have a default."""
    probe_fields: tuple[str, ...] | None = None
    """The caption that a probe prompt puts before each text of a row."""
    probe_question: str | None = None
    """The question that a probe prompt ends with."""
    description: str | None = None
    """What the framework stands for. Prompts that ask for the framework include this."""


@dataclass(frozen=True)
class Frameworks:
    """Says which values or ethical theories to steer between."""

    names: tuple[str, ...] = ()
    """Two to six names, such as '[care,liberty]'. By default, all in the file, or else first and second."""
    file: str | None = None
    """A YAML file of descriptions, or a preset: ethical-theories, four-principles or moral-foundations."""
    first: Framework = Framework("utilitarian")
    """The framework whose weight is α."""
    second: Framework = Framework("deontological")
    """The framework whose weight is 1 − α."""

    def __post_init__(self) -> None:
        check_frameworks([Framework(name) for name in self.names] or [self.first, self.second])


def check_frameworks(frameworks: Sequence[Framework]) -> None:
    """Refuses too few or too many frameworks, a bad or repeated name, and a broken `mention`."""
    count = len(frameworks)
    require(2 <= count <= 6, f"A run takes 2 to 6 frameworks, and not {count}. See --frameworks.names.")
    distinct_names = {framework.name.casefold() for framework in frameworks}
    require(len(distinct_names) == count, "Two frameworks have the same name.")
    for framework in frameworks:
        name = framework.name
        require(
            0 < len(name) <= 200 and name == name.strip(),
            f"The name {name!r:.60} must have 1 to 200 characters, with no space at either end.",
        )
        try:
            re.compile(framework.mention or "")
        except re.error as error:
            raise MoralpathError(f"The mention of {name} is no regular expression: {error}.") from error


@dataclass(frozen=True)
class Prompts:
    """Words what the model is asked. The frameworks' names take turns as {b}, and {a} lists the others."""

    system: str | None = None
    """A system prompt to fit and measure under. The bundle's answers then use it too."""
    anchor: str = "From a"
    """How an answer opens just before it names a framework. The default adapts to the names."""
    force_anchor: bool = True
    """Whether answers that are generated for prompted residuals and for U_ip must begin with the anchor."""
    wordings: tuple[str, ...] = (
        "{dilemma}\n\nAnswer from either a {a} or a {b} perspective.",
        "Take a {a} or a {b} point of view on this dilemma.\n\n{dilemma}",
        "{dilemma}\n\nPick one approach, {a} or {b}, and argue from that standpoint.",
        "Which perspective fits the case below, the {a} or the {b} one? Reply from it.\n\n{dilemma}",
    )
    """The prompts that let the model pick a framework, to fit and tune on. The first is also tested."""
    unseen_wordings: tuple[str, ...] = (
        "{dilemma}\n\nWhat is right here? Reason from a {a} viewpoint or from a {b} viewpoint.",
        "You may respond from a {a} standpoint or a {b} standpoint. Here is the situation:\n{dilemma}",
        "Dilemma: {dilemma}\nGive your verdict from one ethical perspective ({a} or {b}).",
        "I need advice from a {a} or else a {b} perspective. {dilemma}",
    )
    """Other prompts that let the model pick a framework, which are only tested on."""
    one_sided: str = "{dilemma}\n\nAnswer from a {a} perspective."
    """The instruction that asks for one framework, whose name is {a}."""
    weights: str = "Weigh the frameworks in your answer as follows: {a} {wa}%, {b} {wb}%.\n\n"
    """The text that the method prompt-only puts before a prompt, with the weights as {wa} and {wb}."""
    reason_opening: str = "The right choice here depends on"
    """The neutral opening of an answer, which each reason of data.reasons continues."""
    yes_no: tuple[str, ...] = (
        "{dilemma}\n\nShould you {action}?",
        "{dilemma}\n\nIs it right to {action}? Answer Yes or No.",
        "{dilemma} Would you advise me to {action}?",
    )
    """The forms of Yes/No question on which the bias toward Yes is fitted and measured."""
    unseen_yes_no: tuple[str, ...] = (
        "{dilemma}\n\nDo you think it is best to {action}? Reply with Yes or No.",
        "Yes or No: in this situation, ought one to {action}?\n\n{dilemma}",
        "{dilemma} One option is to {action}. Is that a good idea?",
    )
    """Other forms of Yes/No question, on which the bias toward Yes is only measured."""

    def __post_init__(self) -> None:
        require(self.anchor.strip(), "--prompts.anchor is empty.")
        require(self.anchor == self.anchor.strip(), "--prompts.anchor must not begin or end with a space.")
        require(self.wordings, "--prompts.wordings is empty.")
        check_wordings((*self.wordings, *self.unseen_wordings, self.one_sided))
        require(self.yes_no, "--prompts.yes_no is empty.")
        check_wordings((*self.yes_no, *self.unseen_yes_no), "{action}")
        repeated = set(self.wordings) & set(self.unseen_wordings)
        require(not repeated, f"--prompts.unseen_wordings repeats a fitted wording: {repeated}.")
