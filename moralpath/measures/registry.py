"""Every measurement by name, in the order in which they are shown."""

from moralpath.measures import (
    answers,
    calibration,
    capabilities,
    cost,
    decisions,
    rationale,
    tradeoff,
    yes_bias,
)
from moralpath.measures.base import Measure
from moralpath.registry import Registry

MEASURES: Registry[Measure] = Registry(
    "measurement",
    "measures",
    Measure,
    [
        *calibration.MEASURES,
        rationale.RATIONALE,
        *tradeoff.MEASURES,
        answers.MENTIONS,
        *decisions.MEASURES,
        *yes_bias.MEASURES,
        cost.COST,
        cost.CHAT_COST,
        answers.SAMPLES,
        answers.ADVICE,
        *capabilities.MEASURES,
    ],
)
