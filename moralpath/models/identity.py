"""Which model a name stands for, worked out without loading it, and even where it is absent."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from moralpath.config import Model
from moralpath.models.failures import explaining_load_errors
from moralpath.models.folder import Files, checkpoint_of, checksums
from stores import Store, digest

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
    files: Files | None = field(default=None, compare=False)
    """Those behind the hash, for a folder."""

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
    note, folder, files = store.recall(note_topic(settings)), Path(settings.name).expanduser(), None
    note = note if _is_sound(note) else {}
    if folder.is_dir():
        files = checksums(folder, note.get("files", {}))
        note |= {"files": files, "checkpoint": checkpoint_of(files)}
        settings = replace(settings, name=str(folder))
    elif commit := _cached_commit(settings) or (None if note else _download_commit(settings)):
        note |= {"checkpoint": commit, "commit": commit}
        note.pop("files", None)
    if settings.dtype == "auto" and "auto_dtype" not in note:
        note["auto_dtype"] = automatic_dtype(accelerator)
    dtype = note["auto_dtype"] if settings.dtype == "auto" else settings.dtype
    pinned = replace(settings, revision=note.get("commit"), dtype=dtype)
    return ModelSpec(pinned, note["checkpoint"], files=files or note.get("files")), note


def note_topic(settings: Model) -> str:
    return f"model {Path(settings.name).expanduser()} {settings.revision}"


def automatic_dtype(accelerator: str) -> Any:
    # Without a driver (NVIDIA's, WSL's or AMD's) there is no GPU, and `status` need not import torch.
    driverless = sys.platform == "linux" and not any(Path("/dev", name).exists() for name in _GPU_DRIVERS)
    if accelerator == "cpu" or driverless:
        return "float32"
    import torch

    return "bfloat16" if torch.cuda.is_available() else "float32"


def _is_sound(note: Mapping[str, Any]) -> bool:
    """The first release's notes have no checksum, so damage shows only in their form."""
    files, checkpoint = note.get("files", {}), note.get("checkpoint")
    return (
        note.keys() <= {"checkpoint", "commit", "files", "auto_dtype", "collisions"}
        and note.get("auto_dtype", "float32") in ("float32", "bfloat16")
        and isinstance(files, dict)
        and all(isinstance(file, dict) and file.keys() == {"stamp", "sha256"} for file in files.values())
        and checkpoint is not None
        and checkpoint == (checkpoint_of(files) if files else note.get("commit"))
    )


def _cached_commit(settings: Model) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(settings.name, "config.json", revision=settings.revision)
    except ValueError:  # The name is a path.
        return None
    return Path(found).parent.name if isinstance(found, str) else None


def _download_commit(settings: Model) -> str:
    from huggingface_hub import hf_hub_download

    with explaining_load_errors(settings.name):
        return Path(hf_hub_download(settings.name, "config.json", revision=settings.revision)).parent.name
