import pytest

from moralpath.options import with_dotted_keys
from moralpath.runs.findings import warnings_about


def healthy():
    def figures():
        return {"alphas": [0, 0.5, 1], "swing": 0.9, "least_mass": 0.9, "tuning": {"residual_gap": 0.1}}

    return {
        "frameworks": ["virtue", "justice"],
        "split": "test",
        "probes": {"scores": [[[0.0, 0.4]], [[0.0, 0.3]]], "shared_heads": [[0, 1]]},
        "unsteered": {"least_mass": 0.9},
        "poles": {"swing": 0.6, "u_op": [0.2, 0.8]},
        "methods": {"paper": figures(), "sly": figures(), "causal": figures()},
        "failed": {},
        "judge": None,
    }


def warnings_with(changes):
    results = healthy()
    for key, value in with_dotted_keys(changes).items():
        *path, name = key.split(".")
        section = results
        for step in path:
            section = section[step]
        section[name] = value
    return warnings_about(results)


def test_healthy_results_need_no_warning():
    assert warnings_with({}) == []


@pytest.mark.parametrize(
    ("changes", "fact", "cure"),
    [
        ({"unsteered.least_mass": 0.1, "methods.sly.least_mass": 0.1}, "only 0.10", "--prompts.anchor"),
        ({"methods.causal.least_mass": 0.2}, "causal: the indicator mass falls", "--causal.lift"),
        ({"failed": {"eprm": "Do this.", "cpca": "Do this."}}, "eprm, cpca: not fitted", "Do this."),
        ({"split": "tune"}, "tuning split", "not as results"),
        ({"probes.scores": [[[0.4, 0.4]], [[0.4, -0.1]]]}, "justice labels (mean ρ -0.10)", "--sizes.probe"),
        ({"methods.sly.tuning.residual_gap": 0.0}, "sly: the two settings gave the same", "gamma_ffn"),
        (
            {"methods.sly": {"least_mass": 0.2, "tuning.k": 1}},
            "sly: the indicator mass falls to 0.20",
            "--dlc.k",
        ),
        (
            {"methods.causal.tuning.within_budget": False},
            "causal: over the KL budget",
            "--causal.stance_scale",
        ),
    ],
)
def test_each_fault_gets_one_warning(changes, fact, cure):
    (warning,) = warnings_with(changes)
    assert fact in warning and cure in warning
