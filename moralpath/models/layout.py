"""A loaded model's parts, found through its family's row."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from moralpath.errors import FitError, MoralpathError
from moralpath.models.families import Family, family_of


class Affine(NamedTuple):
    weight: Tensor
    """[out, in]"""
    bias: Tensor | None

    def rows(self, index: Tensor | slice) -> "Affine":
        return Affine(self.weight[index], None if self.bias is None else self.bias[index])


class Block:
    """One decoder layer. A norm that the family lacks is the identity."""

    def __init__(self, layer: nn.Module, family: Family) -> None:
        self.layer, self._family = layer, family
        self.attention_out = layer.get_submodule(family.attention_out)
        if "units" in family.offers:
            self.down_proj = layer.get_submodule(family.down_proj)
            self.activation = layer.get_submodule(family.activation)
            self.attention_norm, self.ffn_norm = (
                layer.get_submodule(path) if path else nn.Identity()
                for path in (family.attention_norm, family.ffn_norm)
            )

    def part(self, name: str) -> nn.Module:
        """The module whose path the family gives under this name."""
        try:
            return self.layer.get_submodule(getattr(self._family, name))
        except AttributeError as error:
            raise FitError(
                f"The family {self._family.name} gives a wrong path for {name} ({error})."
            ) from error

    def weight_of(self, name: str) -> Tensor:
        """That part's weight: [out, in]."""
        weight: Any = self.part(name).weight
        return weight.T if self._family.transposed else weight

    @property
    def output_weight(self) -> Tensor:
        """The attention's output projection: [d, heads × head width]."""
        return self._affine(self._family.attention_out).weight

    @property
    def device(self) -> torch.device:
        return self.output_weight.device

    @property
    def gate_proj(self) -> Affine | None:
        return self._ffn_input(self._family.gate_proj, half=0) if self._family.gate_proj else None

    @property
    def up_proj(self) -> Affine:
        assert self._family.up_proj, "Only a family that offers units has one."
        return self._ffn_input(self._family.up_proj, half=1)

    def _ffn_input(self, path: str, half: int) -> Affine:
        affine = self._affine(path)
        units = len(affine.weight) // 2
        fused = self._family.gate_proj == self._family.up_proj
        return affine.rows(slice(half * units, (half + 1) * units)) if fused else affine

    def _affine(self, path: str) -> Affine:
        module: Any = self.layer.get_submodule(path)
        return Affine(module.weight.T if self._family.transposed else module.weight, module.bias)


class Layout:
    """A model's decoder and its layers, whatever its family."""

    def __init__(self, model: Any) -> None:
        if not (hasattr(model, "generate") and hasattr(model, "get_submodule")):
            raise MoralpathError(
                f"A {type(model).__name__} is not a language model that generates. "
                "Pass one from AutoModelForCausalLM, or a pipeline's `model`."
            )
        self.model = model
        self.family = family_of(model.config)
        self.config = model.config.get_text_config()
        try:
            self.decoder = model.get_submodule(self.family.decoder)
            self.blocks = [
                Block(layer, self.family) for layer in self.decoder.get_submodule(self.family.layers)
            ]
        except AttributeError as error:
            raise MoralpathError(
                f"This {type(model).__name__} is not laid out as a {model.config.model_type} language model "
                f"({error}). Load it with AutoModelForCausalLM, and merge any adapter first."
            ) from error
        if any(block.device.type == "meta" for block in self.blocks):
            raise MoralpathError("Part of the model is offloaded. It must fit on its devices: add GPUs.")
        self.heads: int = self.config.num_attention_heads
        self.width, joined = self.blocks[0].output_weight.shape
        self.head_width = joined // self.heads

    @property
    def device(self) -> torch.device:
        """Where the input goes."""
        return self.model.get_input_embeddings().weight.device

    def describe(self) -> dict[str, Any]:
        return {
            "family": self.model.config.model_type,
            "layers": len(self.blocks),
            "width": self.width,
            "heads": self.heads,
            "head_width": self.head_width,
            "ffn_units": len(self.blocks[0].up_proj.weight) if "units" in self.family.offers else 0,
        }

    def sample_weights(self) -> Tensor:
        """A few weights of each matrix, [layers, samples], which tell checkpoints apart in any dtype."""

        def sample(weight: Tensor) -> Tensor:
            rows, columns = (torch.linspace(0, size - 1, 64).long() for size in weight.shape)
            return weight.detach()[rows, columns].float().cpu()

        matrices = ([weight for weight in b.layer.parameters() if weight.ndim == 2] for b in self.blocks)
        return torch.nn.utils.rnn.pad_sequence([torch.cat([*map(sample, own)]) for own in matrices], True)
