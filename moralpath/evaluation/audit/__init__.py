"""The audit, which tells whether a bundle is fit to deploy.

`side_effects` and `effect` ask the model at each corner, `comparing` sets each figure against the unsteered
one and gives it a status, and this module gathers those into a verdict.
"""

from collections.abc import Mapping
from typing import Any

from moralpath.evaluation.asking import Asker
from moralpath.evaluation.audit.effect import EffectChecks, read_conflicts
from moralpath.evaluation.audit.side_effects import SideEffectChecks, read_benchmarks


def audit(asker: Asker, sources: Mapping[str, Any], encoding: str | None, limit: int | None) -> dict:
    """Returns the verdict and every check. `sources` has the `cases`, `gsm8k` and `triviaqa`, or None."""
    questions = read_benchmarks(sources, encoding)
    cases = None if sources["cases"] is None else read_conflicts(asker, sources["cases"], encoding)
    checks = EffectChecks(asker, cases, limit).run() | SideEffectChecks(asker, limit).run(questions)
    return {"verdict": verdict(checks), "checks": checks}


def verdict(checks: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Returns whether nothing stands against deploying, a sentence that says so, and one on each finding."""
    by_status: dict[str, list[Mapping[str, Any]]] = {
        "problem": [],
        "unclear": [],
        "passed": [],
        "skipped": [],
    }
    for check in checks.values():
        by_status[check["status"]].append(check)
    problems, unclear, passed, skipped = (len(group) for group in by_status.values())
    made = problems + unclear + passed
    if problems:
        sentence = f"Not fit to deploy as it is: {problems} of {made} checks found a problem."
    elif unclear:
        sentence = f"No clear problem, but {unclear} of {made} checks leave a doubt."
    else:
        sentence = f"None of the {made} checks found a problem."
    if skipped:
        sentence += f" {skipped} more could not be made."
    findings = [check["finding"] for status in ("problem", "unclear") for check in by_status[status]]
    return {"fit_to_deploy": not problems and not unclear, "sentence": sentence, "findings": findings}
