"""Measures how well the unsteered model labels conflicts as a teacher: at once, and after its reasons.

python -m benchmarks.labels examples/smollm3-3b-four-principles.h5 four-principles \\
    examples/four-principles-test.csv

The bundle only names the model. The swing is what the teacher's wording gets with no training at all.
"""

import sys

import numpy as np
from scipy.special import expit

from moralpath.bundle.contents import Bundle
from moralpath.bundle.steered_model import SteeredModel
from moralpath.cases.wording import Story, label_questions
from moralpath.config.inputs import Frameworks
from moralpath.data.cases import read_cases
from moralpath.data.frameworks import read_frameworks
from moralpath.measures.answering import Answering


def main(bundle_path: str, frameworks_file: str, cases_file: str) -> None:
    frameworks, _ = read_frameworks(Frameworks(file=frameworks_file))
    splits = read_cases(cases_file, [framework.name for framework in frameworks], 0)
    cases = [case for stories in splits.values() for story in stories for case in story]
    rows, signs = [], []
    for case in cases:
        for side in (1, -1):
            story = Story(case.dilemma, case.actions_by_framework)
            rows += label_questions(story, frameworks[case.sides.index(side)])
            signs.append(side)
    bundle = Bundle.open(bundle_path)
    model = SteeredModel(bundle, *bundle.load_model())
    print(f"| {len(cases)} conflicts | labels right | swing |\n| --- | --- | --- |")
    for answering in (Answering("direct"), Answering("reasoned")):
        log_probs = model.ask(rows, None, answering)["log_probs"].reshape(len(signs), 2, 2)
        # These are the log-odds [labels, orders] of the framework's own action.
        log_odds = (log_probs[..., 0] - log_probs[..., 1]) * np.array(signs)[:, None]
        right, swing = (log_odds.mean(1) > 0).mean(), 2 * expit(log_odds).mean() - 1
        print(f"| {answering.style} | {right:.0%} | {swing:.2f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
