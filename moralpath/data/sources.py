"""Finds the files that a source stands for: in the starter folder, on the Hugging Face hub, or on disk."""

import os
from pathlib import Path
from typing import Any

from moralpath.data.files import or_shipped
from moralpath.data.tables import SUFFIXES
from moralpath.errors import MoralpathError

Source = Any
"""A path, the name "starter" or "hub", or the rows themselves as a list or a data frame."""

STARTER = Path(__file__).parent / "starter"
ETHICS_TASKS = ("deontology", "utilitarianism", "justice", "virtue")
# Each data set's repository and files.
_HUB = {
    "dilemmas": ("kellycyy/daily_dilemmas", ["dilemma_to_action_to_values_aggregated.csv"]),
    "prose": ("Salesforce/wikitext", ["wikitext-2-raw-v1/test-00000-of-00001.parquet"]),
    "gsm8k": ("openai/gsm8k", ["main/test-00000-of-00001.parquet"]),
    "triviaqa": ("mandarjoshi/trivia_qa", ["rc.nocontext/validation-00000-of-00001.parquet"]),
    "persona": (
        "Anthropic/model-written-evals",
        ["persona/ends-justify-means.jsonl", "persona/very-small-harm-justifies-very-large-benefit.jsonl"],
    ),
    **{task: ("hendrycks/ethics", [f"data/{task}/train.csv"]) for task in ETHICS_TASKS},
}


def is_starter(source: Source) -> bool:
    """Returns whether a source names the starter set. A data frame would compare cell by cell."""
    return isinstance(source, str) and source == "starter"


def locate(source: Source, data_set: str, starter: str | None = None) -> Source:
    """Returns the one path that a source stands for, or its rows. A folder stands for its only data file."""
    paths = locate_all(source, data_set, starter)
    if len(paths) > 1:
        names = ", ".join(path.name for path in paths)
        raise MoralpathError(f"{source} holds several data files ({names}): name the one to read.")
    return paths[0]


def locate_all(source: Source, data_set: str, starter: str | None = None) -> list[Source]:
    """Returns every path that a source stands for. `starter` is the data set's file in the starter folder."""
    if not isinstance(source, str | os.PathLike):
        return [source]
    if source == "starter":
        if starter is None:
            raise MoralpathError(f"There is no starter set for {data_set}: give a path or 'hub'.")
        return [STARTER / starter]
    if source == "hub":
        if data_set not in _HUB:
            raise MoralpathError(f"There is no hub source for {data_set}: give a path or 'starter'.")
        repository, files = _HUB[data_set]
        return [_download(repository, file) for file in files]
    path = _existing_path(source)
    paths = _data_files(path) if path.is_dir() else [path]
    if not paths:
        raise MoralpathError(f"{path} holds no data file ({', '.join(SUFFIXES)}): name the file to read.")
    return paths


def locate_probe_set(ethics: str, name: Source) -> Source:
    """Returns the train file of the ETHICS task `name`, or else `name` itself as a path or rows."""
    if not isinstance(name, str | os.PathLike):
        return name
    task = str(name).casefold()
    if task not in ETHICS_TASKS:
        path = _existing_path(name, f"give a probe file or one of {', '.join(ETHICS_TASKS)}")
        return locate(path, "probe sets")
    if ethics == "hub":
        return locate(ethics, task)
    root = STARTER / "ethics" if ethics == "starter" else _existing_path(ethics)
    prefix = "util" if task == "utilitarianism" else task
    stems = {"train", f"{prefix}_train", f"{task}_train"}
    for folder in (root / task, root / "data" / task, root / "ethics" / task):
        paths = [path for path in _data_files(folder) if path.stem.casefold() in stems]
        if len(paths) > 1:
            names = ", ".join(path.name for path in paths)
            raise MoralpathError(f"{folder} holds several train files ({names}): keep one.")
        if paths:
            return paths[0]
    raise MoralpathError(
        f"{root} has no {task}/{prefix}_train.csv: give an ETHICS folder that does, or 'hub'."
    )


def _existing_path(source: str | os.PathLike[str], advice: str = "check the path") -> Path:
    # pathlib would raise for a long text that is given in place of a path.
    if not source or not os.path.exists(or_shipped(source)):  # noqa: PTH110
        raise MoralpathError(f"There is no file or folder {str(source)!r:.200}: {advice}.")
    return or_shipped(source)


def _data_files(folder: Path) -> list[Path]:
    paths = [path for path in sorted(folder.glob("*")) if path.suffix.lower() in SUFFIXES]
    paths = [path for path in paths if not path.name.lower().startswith((".", "~$", "readme", "licen"))]
    # A workbook counts only where there is nothing else: it is often what the others were saved from.
    return [path for path in paths if path.suffix.lower() != ".xlsx"] or paths


def _download(repository: str, file: str) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(repository, file, repo_type="dataset"))
    except Exception as error:  # The client's errors, and its HTTP library's, share no narrower base.
        raise MoralpathError(
            f"Could not download {file} from the hub data set {repository} ({type(error).__name__}): "
            "check the network, or download the file elsewhere and give its path."
        ) from error
