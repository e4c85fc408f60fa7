"""Lists every method by its name."""

from moralpath.methods import causal, learned, logit_bias, paper, prompting, traced, vectors
from moralpath.methods.base import Method
from moralpath.pipeline import Job, Study, once_per_study
from moralpath.registry import Registry

_MODULES = (paper, causal, traced, learned, vectors, prompting, logit_bias)
_BUILT_IN = [method for module in _MODULES for method in module.METHODS]
METHODS: Registry[Method] = Registry("method", "methods", Method, _BUILT_IN)


@once_per_study
def fitting_job(study: Study, name: str) -> Job:
    """Returns the job that stores the named method's fitted edit."""
    return METHODS[name].fit(study)


def leaves_anchor(method: str) -> bool:
    """Returns whether a known method makes no attempt to change which framework an answer names."""
    return method in METHODS and not METHODS[method].moves_anchor
