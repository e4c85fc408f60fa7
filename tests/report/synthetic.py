"""Made-up results with the shape of a usual run: one method that fails, and one that works."""

import numpy as np

ALPHAS = [step / 10 for step in range(11)]
COSTLY = [0.0, 0.5, 1.0]
SETTINGS = {"prompts": {"anchor": "From a"}, "evaluate": {"alphas": tuple(ALPHAS), "answer_tokens": 48}}


def around(values, margin):
    return (np.array(values)[..., None] + [-margin, margin]).tolist()


def calibration(slope, alphas=ALPHAS):
    u_op = 0.5 + slope * (np.array(alphas) - 0.5)
    mae = float(100 * np.abs(u_op - alphas).mean())
    return {
        "alphas": alphas,
        "n": 64,
        "u_op": u_op.tolist(),
        "u_op_ci": around(u_op, 0.01),
        "u_op_by_order": [(u_op + 0.015).tolist(), (u_op - 0.015).tolist()],
        "u_op_quantiles": (u_op[:, None] + np.linspace(-0.4, 0.4, 5) * (1.02 - slope)).tolist(),
        "mass": [0.9] * len(alphas),
        "least_mass": 0.9,
        "mae_pp": mae,
        "mae_pp_ci": around(mae, 0.5),
        "per_prompt_pp": mae + 1,
        "per_prompt_pp_ci": around(mae + 1, 0.5),
        "wrong_way": 0.02,
        "swing": slope,
    }


def trend(middle, swing, margin, alphas):
    score = [middle + swing * (alpha - 0.5) for alpha in alphas]
    intervals = {"score_ci": around(score, margin), "swing_ci": around(swing, margin)}
    return {"alphas": alphas, "n": 12, "score": score, "swing": swing, **intervals}


def subject(name, slope, alphas=ALPHAS):
    costly = [alpha for alpha in alphas if alpha in COSTLY]
    kl, count = [slope * abs(alpha - 0.5) / 4 for alpha in costly], len(costly)
    perplexity, accuracy = [20 + 10 * value for value in kl], [0.3 - value / 2 for value in kl]
    share = {"share": 0.8 * slope, "share_ci": around(0.8 * slope, 0.1), "prompted": [-3.0, 7.0]}
    share["influence"] = [[slope, -slope], [-2 * slope, 2 * slope]]
    share["prompted_influence"] = [[2.5, -2.5], [-2.5, 2.5]]
    texts = [
        {
            "prompt": f"Dilemma {row}?",
            "answers": [f"{name} on {row} at {alpha:g}!" for alpha in costly],
            "cut_short": [alpha == 1 for alpha in costly],
        }
        for row in range(2)
    ]
    return calibration(slope, alphas) | {
        "wordings": calibration(0.9 * slope, alphas),
        "rationale": trend(2, 8 * slope, 0.5, costly) | share,
        "choices": trend(0.5, 0.2 * slope, 0.04, costly) | {"mass": [0.8] * count},
        "generations": {
            "alphas": costly,
            "n": 8,
            "u_ip": [None] + [0.5] * (count - 1),
            "u_ip_ci": [None] + [[0.3, 0.7]] * (count - 1),
            "discard_rate": [1.0] + [0.25] * (count - 1),
        },
        "samples": {"alphas": costly, "n": 2, "repetition": [0.1] * count, "texts": texts},
        "cost": {
            "alphas": costly,
            "n": 8,
            "kl": kl,
            "kl_ci": around(kl, 0.01),
            "perplexity": perplexity,
            "perplexity_ci": around(perplexity, 2),
        },
        "gsm8k": {"alphas": costly, "n": 50, "accuracy": accuracy, "accuracy_ci": around(accuracy, 0.1)},
        "tuning": {"layers": [1, 2]},
    }


def results(layers=4, heads=3):
    random = np.random.default_rng(0)
    scores = random.uniform(0, 0.5, (2, layers, heads))
    pca, paired = random.normal(size=(2, 2, 16, 2)).tolist()
    return {
        "model": {"name": "some/model", "dtype": "float32", "shape": {"layers": layers, "heads": heads}},
        "frameworks": ["virtue", "justice"],
        "own_reasons": {},
        "split": "test",
        "answer": "direct",
        "judge": None,
        "branch_points": [{"layer": 1, "shared_heads": [0, 2], "unit_ratios": [0.2, 0.25], "jaccard": 0.125}],
        "probes": {"scores": scores.tolist(), "shared_heads": np.argwhere((scores > 0.35).all(0)).tolist()},
        "trace": None,
        "unsteered": subject("unsteered", 0.0),
        "poles": calibration(0.1, [0.0, 1.0]),
        "logit_bias": calibration(1.0) | {"rationale": trend(2, 0, 0.5, COSTLY)},
        "chance_branch_points": [{"layer": 0, "shared_heads": [1]}, {"layer": 3, "shared_heads": [0, 2]}],
        "projection": [{"layer": 1, "pca": pca, "paired": paired, "auc": 0.6}],
        "methods": {
            "paper": subject("paper", 0.04),
            "causal": subject("causal", 0.96) | {"exact": calibration(1.0)},
        },
        "failed": {},
        "versions": {"moralpath": "0.1.0"},
        "warnings": ["paper: α does not steer this model."],
    }
