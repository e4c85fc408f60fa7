"""Constants that change the engine's results. Jobs hold them as fields, so that they enter the keys."""

from typing import NamedTuple


class PassageSpan(NamedTuple):
    """Says how many of a passage's first tokens stay unsteered, and how many after those are scored."""

    unsteered: int = 4
    scored: int = 64


class AnswerOptions(NamedTuple):
    """Says how many tokens the model may write and think, and in which words it is asked for its reasons."""

    tokens: int = 96
    thinking_tokens: int = 512
    request: str = " First give your reasons in two or three sentences, and only then your answer."
    # Without it, a model that was trained to answer at once would choose first and explain later.
    opening: str = "Before I choose, here are my reasons. First,"
    conclusion: str = "Answer:"


class ExactMode(NamedTuple):
    """Says how closely exact mode solves for each prompt."""

    clip: float = 0.001
    passes: int = 10
    tolerance: float = 2e-3  # In nats, which is at most 0.05 pp.

    def allowed_pp(self, frameworks: int) -> float:
        """Returns the largest error that is not a miss. The clip alone keeps each share a little above 0."""
        return 0.5 + 100 * self.clip * frameworks


class HarnessTask(NamedTuple):
    """Names a task of lm-evaluation-harness, and holds the worked examples that begin its prompts."""

    name: str
    definition: str  # The path of its YAML file among the harness's tasks.
    examples: str
    max_tokens: int
    opening: str = ""  # This ends the prompt. After a bare "Answer:", a chat model often just ends its turn.
