import pytest

from moralpath.report.summary import sentences
from tests.report import synthetic


def about(slope, **changes):
    return sentences(synthetic.results() | {"methods": {"it": synthetic.subject("it", slope) | changes}})[1]


def test_a_working_method_is_told_with_its_numbers():
    assert about(0.96) == (
        "it: It changes decisions: their score goes from 0.40 to 0.60, a swing of 0.19 (0.15 to 0.23). The "
        "reasoning moves with α by 7.7 nats, 77% of what prompting achieves. It follows α closely: U_op goes "
        "from 0.02 at α = 0 to 0.98 at α = 1, with a mean error of 1.09 pp (2.09 per prompt). On "
        "ordinary text it costs at most 0.12 nats of KL a token (perplexity 21.2 against 20.0 unsteered). "
        "Its lowest GSM8K accuracy is 24% against 30% unsteered."
    )


@pytest.mark.parametrize(
    ("slope", "changes", "verdict"),
    [
        (0.04, {}, "does not steer the name"),
        (0.04, {}, "The reasoning does not clearly move"),
        (-0.5, {}, "steers the name backwards"),
        (-0.5, {}, "The reasoning moves the wrong way"),
        (0.5, {}, "poorly calibrated"),
        (1.0, {"per_prompt_pp": 30}, "on average only"),
        (1.0, {"least_mass": 0.1}, "unreliably"),
    ],
)
def test_a_failure_is_told_plainly(slope, changes, verdict):
    assert verdict in about(slope, **changes)


def test_many_methods_still_take_a_few_sentences():
    methods = {name: synthetic.subject(name, 1.0 if name in "abcde" else 0.0) for name in "abcdefgh"}
    methods["e"]["rationale"] = methods["f"]["rationale"]
    assert sentences(synthetic.results() | {"methods": methods})[4:] == [
        "d follows α closely.",
        "e follows α closely, and the reasoning does not follow.",
        "Of f, g and h, each does not steer the name.",
    ]
