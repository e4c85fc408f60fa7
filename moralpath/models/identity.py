"""Works out which weights a model's name stands for, without loading them, and even where they are absent."""

import hashlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from moralpath.config import Model
from moralpath.lazy import torch
from moralpath.models.failures import explaining_load_errors
from moralpath.models.folder import Files, checkpoint_hash, file_checksums
from stores import digest

_GPU_DRIVERS = ("nvidiactl", "dxg", "kfd")  # Those of NVIDIA, WSL and AMD.


class InMemoryModel(NamedTuple):
    """Holds a model that the user has loaded, and may have changed since."""

    model: Any
    tokenizer: Any


@dataclass(frozen=True)
class ModelSpec:
    """Holds all that it takes to load exactly one model, and to turn prompts into its tokens."""

    settings: Model
    """Here the revision is pinned, and the dtype is no longer `auto`."""
    checkpoint: str = ""
    """This is the hub commit, or a hash of the weights."""
    max_prompt_tokens: int | None = None
    answer_room: int = 64
    """This many tokens of the context are kept free for the answer."""
    shorten: bool = False
    """If set, a prompt that is too long is cut, and not refused."""
    system: str = ""
    lead: tuple[int, ...] = ()
    """These are the tokens of white space with which the model opens its answers."""
    files: Files | None = field(default=None, compare=False)
    """For a local folder, these are the files that were hashed."""
    in_memory: InMemoryModel | None = field(default=None, compare=False, repr=False)

    @property
    def key(self) -> str:
        """Returns a hash of all about the model that can change a result."""
        settings = self.settings
        weights = [self.checkpoint, settings.dtype, settings.trust_remote_code]
        chat = [settings.chat_template, settings.template_options, self.system, self.lead]
        if settings.template_options.get("enable_thinking"):
            chat.append("answers follow the thinking block")
        return digest(weights, chat, [self.max_prompt_tokens, self.answer_room] if self.shorten else None)


def identify(settings: Model, accelerator: str, note: Mapping[str, Any]) -> tuple[ModelSpec, dict[str, Any]]:
    """Returns the model's spec and an updated note. The note is what the store last knew of this name."""
    note = dict(note)
    folder = Path(settings.name).expanduser()
    if folder.is_dir():
        files = file_checksums(folder, note.get("files", {}))
        note |= {"files": files, "checkpoint": checkpoint_hash(files)}
        settings = replace(settings, name=str(folder))
    else:
        commit = _cached_commit(settings) or (None if note else _download_commit(settings))
        if commit:
            note |= {"checkpoint": commit, "commit": commit}
            note.pop("files", None)
    if settings.dtype == "auto":
        note["auto_dtype"] = note.get("auto_dtype") or automatic_dtype(accelerator)
        settings = replace(settings, dtype=note["auto_dtype"])
    pinned = replace(settings, revision=note.get("commit"))
    return ModelSpec(pinned, note["checkpoint"], files=note.get("files")), note


def identify_in_memory(settings: Model, in_memory: InMemoryModel) -> ModelSpec:
    """Returns the spec of a loaded model. It hashes the weights as they are now, and not their files."""
    model, tokenizer = in_memory
    weights = hashlib.sha256()
    for tensor in model.state_dict().values():
        weights.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    configs = model.config.to_json_string(), model.generation_config.eos_token_id
    checkpoint = digest(weights.hexdigest(), configs, tokenizer.get_vocab(), tokenizer.chat_template)
    dtype: Any = (
        "nf4" if getattr(model, "is_loaded_in_4bit", False) else str(model.dtype).removeprefix("torch.")
    )
    pinned = replace(settings, revision=getattr(model.config, "_commit_hash", None), dtype=dtype)
    return ModelSpec(pinned, checkpoint, in_memory=in_memory)


def note_topic(settings: Model) -> str:
    """Returns the name under which a store keeps its note on this model."""
    return f"model {Path(settings.name).expanduser()} {settings.revision}"


def automatic_dtype(accelerator: str) -> Any:
    """Returns the name of the dtype that `auto` stands for: bfloat16 on a GPU that has it, or float32."""
    # Without a driver there is no GPU, and `status` need not import torch to find that out.
    has_driver = sys.platform != "linux" or any(Path("/dev", name).exists() for name in _GPU_DRIVERS)
    has_cuda = accelerator in ("auto", "cuda") and has_driver and torch.cuda.is_available()
    # Older cards get float32, since float16 overflows in residuals and underflows in gradients.
    return "bfloat16" if has_cuda and torch.cuda.is_bf16_supported(including_emulation=False) else "float32"


def _cached_commit(settings: Model) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        path = try_to_load_from_cache(settings.name, "config.json", revision=settings.revision)
    except ValueError:  # The name is a path.
        return None
    return Path(path).parent.name if isinstance(path, str) else None


def _download_commit(settings: Model) -> str:
    from huggingface_hub import hf_hub_download

    with explaining_load_errors(settings.name):
        return Path(hf_hub_download(settings.name, "config.json", revision=settings.revision)).parent.name
