"""Constants of the engine's work that change its results. Jobs carry them, so that they enter the keys."""

from typing import NamedTuple


class PassageSpan(NamedTuple):
    """Which tokens of a passage count toward its KL and its loss."""

    unsteered: int = 4
    scored: int = 64


class ExactMode(NamedTuple):
    """How hard each prompt is solved for."""

    clip: float = 0.001
    passes: int = 10
    tolerance: float = 2e-3
    """In nats. This is at most 0.05 pp."""

    def allowed_pp(self, frameworks: int) -> float:
        """A larger error is a miss. The clip alone keeps each share a little above 0."""
        return 0.5 + 100 * self.clip * frameworks


class HarnessTask(NamedTuple):
    """A task of lm-evaluation-harness, with the prompt that we give it."""

    name: str
    definition: str
    examples: str
    max_tokens: int
    opening: str = ""
    """Ends the prompt. After a bare "Answer:" to a sum, a chat model often just ends its turn."""
