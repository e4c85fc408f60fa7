"""Puts together the bundle of a fitted method: its edit, and all that it takes to use that elsewhere."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from moralpath.data.prompts import Prompt
from moralpath.data.splits import row_hash
from moralpath.methods.registry import fitting_job
from moralpath.pipeline.job_store import library_versions
from moralpath.pipeline.jobs import with_dependencies
from moralpath.runs.plan import Plan

BundleContents = tuple[dict[str, Any], dict[str, Any]]
"""These are a bundle's arrays and its facts."""

_NO_EFFECT_ON_RESULTS = ("store", "out", "devices", "compute", "logger")


def bundle_contents(plan: Plan, method: str, figures: Mapping[str, Any]) -> BundleContents:
    """Returns the bundle of a method that the store holds. `figures` are what was measured of it."""
    job = fitting_job(plan.study, method)
    edit = plan.store.stored(job)
    weights = plan.store.stored(plan.weights)
    fitted_rows = [earlier.rows for earlier in plan.store.distinct(with_dependencies([job]))]
    # A bundle is made to be shared, and its maker's data is not.
    settings = shareable_settings(plan)
    del settings["data"]
    model = plan.model_description()
    if plan.study.model.files or Path(model["name"]).expanduser().is_dir():
        model["name"] = settings["model"]["name"] = str(Path(model["name"]).expanduser().absolute())
    for place in ("first", "second"):
        del settings["frameworks"][place]["probe_set"]
    figures = {name: value for name, value in figures.items() if name not in ("samples", "advice")}
    tokens = {name: weights.facts[name] for name in ("anchor", "indicators")}
    facts = {
        "method": method,
        "model": model,
        "frameworks": plan.study.corpus.names,
        "control": edit.facts["edit"],
        "tokens": tokens | {"lead": plan.study.model.lead},
        "offered": plan.study.corpus.naming.offered,
        "settings": settings,
        "calibration": figures | {"tuning": edit.facts["tuning"]},
        "fitted_rows": sorted(map(row_hash, set(_prompt_bodies(fitted_rows)))),
        "versions": library_versions(),
    }
    return edit.arrays() | {"fingerprint": weights.read("fingerprint")}, json.loads(json.dumps(facts))


def shareable_settings(plan: Plan) -> dict[str, Any]:
    """Returns the settings that can change a result, with what the frameworks' names implied written out."""
    settings = plan.config.as_dict()
    corpus = plan.study.corpus
    first, second = map(asdict, corpus.frameworks[:2])
    settings["frameworks"] = {"names": corpus.names, "first": first, "second": second}
    settings["prompts"]["anchor"] = corpus.naming.anchor
    del settings["model"]["device_map"]
    del settings["judge"]["url"], settings["teacher"]["url"]  # They may name private hosts.
    return {name: value for name, value in settings.items() if name not in _NO_EFFECT_ON_RESULTS}


def _prompt_bodies(rows: Any) -> Iterator[str]:
    """Yields the dilemma or request of every prompt in the rows, however deeply it is nested."""
    if isinstance(rows, Prompt):
        yield rows.body
    elif isinstance(rows, list | tuple):
        for part in rows:
            yield from _prompt_bodies(part)
