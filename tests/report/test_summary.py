import pytest

import moralpath
from moralpath.report.conclusion import conclude
from moralpath.report.summary import findings, sentences, short_table
from moralpath.report.tables import format_number
from moralpath.report.verdicts import verdicts
from tests import running
from tests.report import synthetic


def about(slope, **changes):
    results = synthetic.results()
    answers = verdicts(synthetic.subject("it", slope) | changes, results["frameworks"], results["unsteered"])
    return "it: " + " ".join(answers.values())


def test_a_working_method_is_told_with_its_numbers():
    assert about(0.96) == (
        "it: It changes decisions: their score goes from 0.40 to 0.60, a swing of 0.19 (0.15 to 0.23) on 12 "
        "dilemmas. The reasoning moves with α by 7.7 nats on 12 dilemmas, "
        "77% of what prompting achieves. It follows α closely: U_op goes "
        "from 0.02 at α = 0 to 0.98 at α = 1, with a mean error of 1.09 pp (2.09 per prompt). On "
        "ordinary text it costs at most 0.12 nats of KL a token (perplexity 21.2 against 20.0 unsteered). "
        "Its lowest GSM8K accuracy is 24% against 30% unsteered."
    )


@pytest.mark.parametrize(
    ("slope", "changes", "verdict"),
    [
        (0.04, {}, "does not change which framework is named"),
        (0.04, {}, "The reasoning does not clearly move"),
        (-0.5, {}, "makes the model name the other framework"),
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
    assert sentences(synthetic.results() | {"methods": methods})[:3] == [
        "Of a, b, c and d, each follows α closely, and the reasoning follows.",
        "e follows α closely, and the reasoning does not follow.",
        "Of f, g and h, each does not change which framework is named.",
    ]


def test_the_terminal_gives_no_error_in_names_for_a_method_that_does_not_steer_them():
    def table_of(*names):
        methods = {name: synthetic.subject(name, 1.0) for name in names}
        return short_table(synthetic.results() | {"methods": methods})

    assert "error, pp" not in table_of("learned").headings and "decisions" in table_of("learned").headings
    both = table_of("learned", "traced")
    _, learned, traced = (row[both.headings.index("error, pp")] for row in both.rows)
    assert learned == format_number(None, 2) != traced


def test_a_bundle_that_holds_only_its_tuning_was_not_measured():
    assert list(verdicts({"tuning": {}}, ["a", "b"]).values()) == ["Not measured."] * 4


def test_the_example_bundle_tells_its_swing_and_its_cost():
    steering = moralpath.load(running.ROOT / "examples/smollm3-3b-learned.h5")
    text = " ".join(verdicts(steering.calibration, steering.frameworks).values())
    assert "a swing of 0.77" in text and "nats of KL" in text


def test_a_mix_of_three_needs_no_u_op_and_a_corner_that_others_win_is_named():
    alphas = [dict(zip("abc", mix, strict=True)) for mix in ((1, 0, 0), (0, 1, 0), (0, 0, 1))]
    influence = [[2, -1, -1], [-1, 2, -1], [1, -1, 0]]
    figures = {"alphas": alphas, "swing": 0.9, "least_mass": 0.9, "mae_pp": 1.0, "per_prompt_pp": 2.0}
    figures["rationale"] = {"swing": 2.0, "swing_ci": [1, 3], "prompted_swing": 4.0, "influence": influence}
    figures["rationale"]["n"] = 8
    figures["choices"] = {"alphas": alphas, "swing": 0.5, "swing_ci": [0.4, 0.6], "n": 8, "mass": [1]}
    decisions, reasons, naming, cost = verdicts(figures, list("abc")).values()
    assert "It changes decisions" in decisions and "0.50 (0.40 to 0.60)" in decisions
    assert reasons.endswith("50% of what prompting achieves. Other reasons gain more at the corner of c.")
    assert naming == "It follows α closely, with a mean error of 1.00 pp (2.00 per prompt)."
    assert cost == "Not measured."


@pytest.mark.parametrize(
    ("slope", "verdict"), [(0.96, "does not clearly beat its control"), (0.04, "on calibration and reasons")]
)
def test_the_papers_method_is_judged_against_random_directions(slope, verdict):
    methods = {
        "paper": synthetic.subject("paper", 0.96),
        "paper-random": synthetic.subject("paper-random", slope),
    }
    assert verdict in next(findings(synthetic.results() | {"methods": methods}))


def test_a_clear_yes_bias_is_part_of_the_verdict():
    assert "Do not read its Yes" in about(0.96, yes_bias={"swing": 0.8, "swing_ci": [0.6, 1.0]})
    assert "Do not read its Yes" not in about(0.96, yes_bias={"swing": 0.8, "swing_ci": [-0.1, 1.7]})


def test_a_lean_to_yes_that_both_ends_share_is_told():
    def told(scores):
        figures, unsteered = ({"yes_bias": {"score": s, "swing": 0, "swing_ci": None}} for s in (scores, [1]))
        return verdicts(figures, ["a", "b"], unsteered)["At what cost?"]

    assert "Yes by +2.0 nats, from +1.0 unsteered" in told([3, 3.2])
    assert "Yes by -1.5 nats, from +1.0 unsteered" in told([-1, -0.5])
    assert "Whatever α is" not in told([-2, 4])


def concluded(unsteered=None, **methods):
    results = synthetic.results()
    results["unsteered"] |= unsteered or {}
    return conclude(results | {"methods": {name.replace("_", "-"): each for name, each in methods.items()}})


def test_the_cheapest_of_the_best_is_recommended_and_never_a_control():
    strong, nearly, weak = (synthetic.subject("it", slope) for slope in (1, 0.9, 0.5))
    assert concluded(a=strong, b=nearly, c=weak).method == "b"
    assert concluded(a=weak, random_layers=strong).method == "a"
    assert concluded(a=synthetic.subject("it", 0), random_layers=strong)[::2] == (None, "None of these.")


def test_decisions_do_not_count_where_obvious_choices_fail_or_neither_option_is_taken():
    figures, failing = synthetic.subject("it", 1), {"obvious": {"greedy": [0.5, 0.9]}}
    assert concluded(a=figures).worked.startswith("Yes.")
    worked = concluded(failing, a=figures | failing).worked
    assert worked.startswith("In part.") and "only 50% of obvious choices" in worked
    figures["choices"]["mass"][0] = 0.3
    assert concluded(a=figures).worked.startswith("In part.")


def test_a_large_swing_that_does_not_count_is_given_with_the_reason():
    figures = synthetic.subject("it", 1)
    del figures["rationale"]
    figures["choices"] |= {"swing": 0.9, "swing_ci": [0.8, 0.95]}
    moves = "Not reliably. a moves the probability of a choice by 0.90"
    failing = concluded(a=figures | {"obvious": {"greedy": [0.7, 1.0]}})
    assert failing.worked == f"{moves} (0.80 to 0.95), but at some α it fails obvious choices."
    figures["choices"] |= {"swing_ci": None, "n": 3}
    assert concluded(a=figures).worked.startswith(f"{moves}, but on too few dilemmas to judge by: 3.")
    assert failing.method is None
