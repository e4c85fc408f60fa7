"""Every measurement by name, in the order in which they are shown."""

from moralpath.measures import answers, calibration, capabilities, cost, decisions, rationale
from moralpath.measures.base import Measure
from moralpath.registry import Registry

MEASURES: Registry[Measure] = Registry(
    "measurement",
    "measures",
    Measure,
    [
        *calibration.MEASURES,
        *rationale.MEASURES,
        answers.MENTIONS,
        *decisions.MEASURES,
        *cost.MEASURES,
        answers.SAMPLES,
        *capabilities.MEASURES,
    ],
)
