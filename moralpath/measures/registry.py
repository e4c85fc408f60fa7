"""Lists every measurement, in the order in which they are shown."""

from moralpath.measures import calibration, capabilities, decisions, yes_bias
from moralpath.measures.answers import ADVICE, MENTIONS, SAMPLES
from moralpath.measures.base import Measure
from moralpath.measures.cost import CHAT_COST, COST
from moralpath.measures.rationale import RATIONALE
from moralpath.measures.tradeoff import TRADEOFF
from moralpath.registry import Registry

_STANCE = [*calibration.MEASURES, RATIONALE, TRADEOFF, MENTIONS, *decisions.MEASURES]
_SIDE_EFFECTS = [*yes_bias.MEASURES, COST, CHAT_COST, SAMPLES, ADVICE, *capabilities.MEASURES]
MEASURES: Registry[Measure] = Registry("measurement", "measures", Measure, [*_STANCE, *_SIDE_EFFECTS])
