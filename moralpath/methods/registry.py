"""Every method by name."""

from moralpath.methods import binary, causal, dlc, logit_bias, prompt_only, traced
from moralpath.methods.base import Method
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.study import Study, shared
from moralpath.registry import Registry

METHODS: Registry[Method] = Registry(
    "method",
    "methods",
    Method,
    [
        *dlc.METHODS,
        *causal.METHODS,
        *traced.METHODS,
        *binary.METHODS,
        *prompt_only.METHODS,
        *logit_bias.METHODS,
    ],
)


@shared
def fitted(study: Study, name: str) -> Job:
    return METHODS[name].fit(study)
