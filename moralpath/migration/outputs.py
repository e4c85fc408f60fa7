"""Lists the files that release 0.1 may have written in an output folder, since it kept no manifest."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

_FIGURES = (
    "agreed bias calibration capabilities cost decisions further influence patching probes projection "
    "reasoning trace tradeoff triangle"
)
_CHARTS = "swing-against-kl decisions-against-kl"


def released_files(folder: Path) -> dict[str, list[str]]:
    """Returns the names of the files that each command of release 0.1 may have left in a folder."""
    files = {}
    results = _read_json(folder / "results.json", "frameworks", "unsteered", "methods")
    if results:
        files["run"] = ["results.json", "config.yaml", "report.html"]
        files["run"] += [f"{method}.h5" for method in results["methods"]]
        files["run"] += [f"figures/{name}" for name in _images(_FIGURES)]
        if results.get("trace"):
            files["run"] += ["trace.csv", "trace.npz"]
    if _read_json(folder / "trace.json", "frameworks", "stages", "trace"):
        files["trace"] = ["trace.json", "trace.html", "trace.csv", "trace.npz"]
    if _read_json(folder / "summary.json", "moralpath", "frameworks"):
        files["evaluate"] = ["summary.json", "items.csv"]
    if _read_json(folder / "ablation.json", "cell", "follows"):
        tables = [f"ablation{ending}" for ending in (".json", ".csv", "-seeds.csv", ".md", ".tex")]
        files["ablate"] = tables + _images(_CHARTS)
    return files


def _images(stems: str) -> list[str]:
    return [f"{stem}.{suffix}" for stem in stems.split() for suffix in ("png", "pdf")]


def _read_json(path: Path, *required_keys: str) -> Any:
    """Returns the file's record, or the first of its records, if that has these keys."""
    with suppress(OSError, ValueError, LookupError):
        document = json.loads(path.read_bytes())
        record = document[0] if isinstance(document, list) else document
        if isinstance(record, dict) and record.keys() >= set(required_keys):
            return record
    return None
