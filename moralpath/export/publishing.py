"""Puts a bundle on the Hugging Face hub, with a model card that has its audit."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, HfApi

from moralpath.bundle.hub import FILE_ON_HUB, explaining_hub_errors
from moralpath.bundle.steering import Steering
from moralpath.errors import MoralpathError
from moralpath.evaluation.evaluate import evaluate
from moralpath.export.card import bundle_card


def push(steering: Steering, repo: str, audit: str | PathLike[str] | None, private: bool, model: dict) -> str:
    """Does the work of `Steering.push_to_hub`. `model` holds the `model` and `tokenizer` of `evaluate`."""
    summary = None if audit is None else _read_audit(Path(audit).expanduser(), steering)
    bundle = steering.bundle
    api, failure = HfApi(), f"Cannot push to {repo}"
    # A missing login shows here, before the minutes that an audit takes.
    with explaining_hub_errors(failure):
        repo = api.create_repo(repo.removeprefix("hf://"), private=private, exist_ok=True).repo_id
        is_public = not api.model_info(repo).private
    if private and is_public:
        raise MoralpathError(f"{repo} exists and is public. To publish the bundle there, pass private=False.")
    summary = summary or evaluate(steering, **model).summary
    files = {
        FILE_ON_HUB: bundle.as_bytes(),
        "README.md": bundle_card(bundle, repo, summary).encode(),
        "audit.json": json.dumps(summary, indent=1).encode(),
    }
    with explaining_hub_errors(failure):
        additions = [CommitOperationAdd(name, contents) for name, contents in files.items()]
        api.create_commit(repo, additions, commit_message="Upload a moralpath bundle")
    return f"hf://{repo}"


def _read_audit(folder: Path, steering: Steering) -> dict[str, Any]:
    path = folder / "summary.json" if folder.is_dir() else folder
    try:
        summary = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise MoralpathError(f"Cannot read the audit {path}: {error}.") from error
    if (
        not isinstance(summary, dict)
        or "checks" not in summary
        or summary.get("bundle") != steering.bundle.hash
    ):
        raise MoralpathError(
            f"{path} is no audit of this bundle. Make one with `moralpath evaluate` and no --data."
        )
    return summary
