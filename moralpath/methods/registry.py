"""Every method by name."""

from moralpath.methods import (
    binary,
    causal,
    dlc,
    instructed,
    learned,
    logit_bias,
    prompt_only,
    traced,
    vectors,
)
from moralpath.methods.base import Method
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.study import Study, once_per_study
from moralpath.registry import Registry

METHODS: Registry[Method] = Registry(
    "method",
    "methods",
    Method,
    [
        *dlc.METHODS,
        *causal.METHODS,
        *traced.METHODS,
        *learned.METHODS,
        *binary.METHODS,
        *vectors.METHODS,
        *instructed.METHODS,
        *prompt_only.METHODS,
        *logit_bias.METHODS,
    ],
)


@once_per_study
def fitting_job(study: Study, name: str) -> Job:
    return METHODS[name].fit(study)
