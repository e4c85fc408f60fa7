"""Keeps one rank's model loaded from one wave to the next."""

import gc
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

from moralpath.config import Compute
from moralpath.engine import LanguageModel, PackedModel, verify_model
from moralpath.errors import MoralpathError
from moralpath.models.chat import Chat
from moralpath.models.folder import CheckpointWatcher
from moralpath.models.identity import ModelSpec
from moralpath.models.loading import limited_chat, load_chat, load_model

T = TypeVar("T")

MEMORY_ADVICE = "Use --model.dtype bfloat16, --model.device_map auto, or a lower --data.max_prompt_tokens."
# The CPU's allocator, the CUDA driver and cuBLAS raise plain RuntimeErrors.
_OUT_OF_MEMORY = re.compile("allocate memory|out of memory|ALLOC_FAILED")


class ModelCache:
    """Holds at most one model, and makes sure that its files do not change while it is in use."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._identity: tuple | None = None
        self._model: LanguageModel | None = None
        self._watcher: CheckpointWatcher | None = None

    def get(self, spec: ModelSpec, compute: Compute) -> LanguageModel:
        """Returns the model, with the chat settings of this spec. It is loaded if it is not the last one."""
        if self._identity != (spec.settings, spec.checkpoint):
            self._identity = self._model = None
            gc.collect()  # Hooks tie a model's modules into cycles, which would keep the last one alive.
            folder = Path(spec.settings.name).expanduser()
            self._watcher = CheckpointWatcher(folder, spec.files) if spec.files and folder.is_dir() else None
            self._model = unless_out_of_memory(lambda: self._load(spec, compute))
        if self._model is None:
            raise MoralpathError(f"The model does not fit in memory. {MEMORY_ADVICE}")
        self.check_unchanged()
        packed = self._model.packed
        self._identity = spec.settings, spec.checkpoint
        return LanguageModel(packed, limited_chat(self._model.chat.tokenizer, packed.plain.config, spec))

    def check_unchanged(self) -> None:
        """Raises an error if the model's folder has changed. The next `get` then loads it afresh."""
        if self._watcher and self._watcher.has_changed():
            self._identity = None
            raise self._watcher.error()

    def _load(self, spec: ModelSpec, compute: Compute) -> LanguageModel:
        model, chat = (
            (spec.in_memory.model, chat_of(spec)) if spec.in_memory else load_model(spec, self._device)
        )
        packed = PackedModel(model, compute)
        verify_model(packed)
        return LanguageModel(packed, chat)


def chat_of(spec: ModelSpec) -> Chat:
    """Returns the model's tokenizer with its chat template, without loading the weights."""
    if spec.in_memory:
        return limited_chat(spec.in_memory.tokenizer, spec.in_memory.model.config, spec)
    return load_chat(spec)


def unless_out_of_memory(work: Callable[[], T]) -> T | None:
    """Returns what `work` returns, or None if it ran out of memory, which is then freed."""
    try:
        return work()
    except (RuntimeError, MemoryError) as error:
        if not isinstance(error, torch.OutOfMemoryError | MemoryError) and not _OUT_OF_MEMORY.search(
            str(error)
        ):
            raise
    gc.collect()
    torch.cuda.empty_cache()
    return None
