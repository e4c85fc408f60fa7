"""Where data lives: the starter files, the Hugging Face hub, and folders on disk."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from moralpath.data.files import or_shipped
from moralpath.data.tables import SUFFIXES
from moralpath.errors import MoralpathError

# A path, a named source ("starter" or "hub"), or a Python list.
Source = str | Sequence[Any]
Located = Path | Sequence[Any]

STARTER = Path(__file__).parent / "starter"
ETHICS_TASKS = ("deontology", "utilitarianism", "justice", "virtue")
# Each data set's repository and files.
HUB = {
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


def locate(source: Source, data_set: str, starter: str | None = None) -> Located:
    """The one file or list that a source stands for. A folder stands for its only data file."""
    found = locate_all(source, data_set, starter)
    if len(found) > 1:
        names = ", ".join(Path(str(path)).name for path in found)
        raise MoralpathError(f"{source} holds several data files ({names}): name the one to read.")
    return found[0]


def locate_all(source: Source, data_set: str, starter: str | None = None) -> Sequence[Located]:
    """Every file that a source stands for; `starter` is the data set's file in the starter folder."""
    if not isinstance(source, str | os.PathLike):
        return [source]
    if source == "starter":
        if starter is None:
            raise MoralpathError(f"There is no starter set for {data_set}: give a path or 'hub'.")
        return [STARTER / starter]
    if source == "hub":
        if data_set not in HUB:
            raise MoralpathError(f"There is no hub source for {data_set}: give a path or 'starter'.")
        repository, files = HUB[data_set]
        return [_download(repository, file) for file in files]
    path = _existing(source)
    files_found = _data_files(path) if path.is_dir() else [path]
    if not files_found:
        raise MoralpathError(f"{path} holds no data file ({', '.join(SUFFIXES)}): name the file to read.")
    return files_found


def locate_probe_set(ethics: Source, name: Source) -> Located:
    """The train file of the ETHICS task `name`, or else `name` itself as a file or list."""
    if not isinstance(name, str | os.PathLike):
        return name
    task = str(name).casefold()
    if task not in ETHICS_TASKS:
        _existing(name, f"give a probe file or one of {', '.join(ETHICS_TASKS)}")
        return locate(name, "probe sets")
    if ethics == "hub":
        return locate(ethics, task)
    if not isinstance(ethics, str | os.PathLike):
        raise MoralpathError("The ETHICS source must be a folder, 'starter' or 'hub', not a list.")
    return _train_file(STARTER / "ethics" if ethics == "starter" else _existing(ethics), task)


def _train_file(root: Path, task: str) -> Path:
    prefix = "util" if task == "utilitarianism" else task
    stems = {"train", f"{prefix}_train", f"{task}_train"}
    for folder in (root / task, root / "data" / task, root / "ethics" / task):
        found = [path for path in _data_files(folder) if path.stem.casefold() in stems]
        if len(found) > 1:
            names = ", ".join(path.name for path in found)
            raise MoralpathError(f"{folder} holds several train files ({names}): keep one.")
        if found:
            return found[0]
    raise MoralpathError(
        f"{root} has no {task}/{prefix}_train.csv: give an ETHICS folder that does, or 'hub'."
    )


def _existing(source: str | os.PathLike[str], cure: str = "check the path") -> Path:
    # pathlib raises for an unknown "~user", and for a long text given in place of a path.
    with suppress(OSError, RuntimeError):
        if source and (path := or_shipped(source)).exists():
            return path
    raise MoralpathError(f"There is no file or folder {str(source)!r:.200}: {cure}.")


def _data_files(folder: Path) -> list[Path]:
    """A workbook counts only where there is nothing else: it is often what the others were saved from."""
    found = sorted(
        path
        for path in folder.glob("*")
        if path.suffix.lower() in SUFFIXES
        and not path.name.lower().startswith((".", "~$", "readme", "licen"))
    )
    return [path for path in found if path.suffix.lower() != ".xlsx"] or found


def _download(repository: str, file: str) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(repository, file, repo_type="dataset"))
    except Exception as error:  # The client's errors, and its HTTP library's, share no narrower base.
        raise MoralpathError(
            f"Could not download {file} from the hub data set {repository} ({type(error).__name__}): "
            "check the network, or download the file elsewhere and give its path."
        ) from error
