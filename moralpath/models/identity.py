"""Which model a name stands for, worked out without loading it, and even where it is absent."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from moralpath.config import Model
from moralpath.errors import MoralpathError
from moralpath.models.failures import explained
from stores import Store, digest
from stores.keys import checksum

_MODEL_FILES = (".safetensors", ".bin", ".json", ".jinja", ".model", ".txt", ".tiktoken", ".py")
_GPU_DRIVERS = ("nvidiactl", "dxg", "kfd")


@dataclass(frozen=True)
class ModelSpec:
    """All that it takes to load exactly one model, and to turn prompts into its tokens."""

    settings: Model
    """With the revision pinned and the dtype resolved."""
    checkpoint: str = ""
    """The hub commit, or a hash of the folder's files."""
    max_prompt_tokens: int | None = None
    answer_room: int = 64
    shorten: bool = False
    system: str = ""
    lead: tuple[int, ...] = ()
    """See `Conversation`."""

    @property
    def key(self) -> str:
        limit = [self.max_prompt_tokens, self.answer_room] if self.shorten else None
        settings = self.settings
        parts = [self.checkpoint, settings.dtype, settings.chat_template, settings.trust_remote_code, limit]
        # Only if there is one, so that existing stores keep their keys.
        conversation = [self.system, settings.template_options, self.lead]
        return digest(*parts, *(conversation if any(conversation) else ()))


def identify(settings: Model, accelerator: str, store: Store) -> tuple[ModelSpec, dict[str, Any]]:
    """The model's spec, and the note by which the store can tell it later."""
    note = store.recall(topic(settings))
    folder = Path(settings.name).expanduser()
    if folder.is_dir():
        files = _folder_checksums(folder, note.get("files", {}))
        note |= {"files": files, "checkpoint": digest({name: file["sha256"] for name, file in files.items()})}
        settings = replace(settings, name=str(folder))
    elif commit := _cached_commit(settings) or (None if note else _download_commit(settings)):
        note |= {"checkpoint": commit, "commit": commit}
    if settings.dtype == "auto" and "auto_dtype" not in note:
        note["auto_dtype"] = automatic_dtype(accelerator)
    dtype = note["auto_dtype"] if settings.dtype == "auto" else settings.dtype
    return ModelSpec(replace(settings, revision=note.get("commit"), dtype=dtype), note["checkpoint"]), note


def topic(settings: Model) -> str:
    return f"model {Path(settings.name).expanduser()} {settings.revision}"


def automatic_dtype(accelerator: str) -> Any:
    # Without a driver (NVIDIA's, WSL's or AMD's) there is no GPU, and `status` need not import torch.
    driverless = sys.platform == "linux" and not any(Path("/dev", name).exists() for name in _GPU_DRIVERS)
    if accelerator == "cpu" or driverless:
        return "float32"
    import torch

    return "bfloat16" if torch.cuda.is_available() else "float32"


def _folder_checksums(folder: Path, known: dict[str, Any]) -> dict[str, Any]:
    """Hash the files that changed. Unlike the modification time, the change time cannot be put back."""
    if not (folder / "config.json").is_file():
        raise MoralpathError(f"The folder {folder} holds no model: it has no config.json.")
    files = {}
    for path in sorted(folder.iterdir()):
        if path.suffix in _MODEL_FILES and path.is_file():
            stat = path.stat()
            stamp = [stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns]
            old = known.get(path.name, {})
            files[path.name] = (
                old if old.get("stamp") == stamp else {"stamp": stamp, "sha256": checksum(path)}
            )
    return files


def _cached_commit(settings: Model) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(settings.name, "config.json", revision=settings.revision)
    except ValueError:  # The name is a path.
        return None
    return Path(found).parent.name if isinstance(found, str) else None


def _download_commit(settings: Model) -> str:
    from huggingface_hub import hf_hub_download

    with explained(settings.name):
        return Path(hf_hub_download(settings.name, "config.json", revision=settings.revision)).parent.name
