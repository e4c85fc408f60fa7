"""Finds a loaded model's parts by the paths that its family gives."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import mode
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from moralpath.errors import FitError, MoralpathError
from moralpath.models.families import Family, family_of


class Affine(NamedTuple):
    """Holds a projection's weight [out, in] and its bias [out]."""

    weight: Tensor
    bias: Tensor | None

    def rows(self, index: Tensor | slice) -> "Affine":
        """Returns the projection onto only these outputs."""
        return Affine(self.weight[index], None if self.bias is None else self.bias[index])


class Block:
    """Holds one decoder layer and the parts that its family offers. A norm that it lacks is the identity."""

    def __init__(self, layer: nn.Module, family: Family, width: int) -> None:
        self.layer = layer
        self._family = family
        self._width = width
        self.attention_scale = getattr(layer, family.attention_scale) if family.attention_scale else 1
        attention = (family.attention_out or "").partition(".")[0]
        self.has_heads = getattr(layer, attention, None) is not None
        if self.has_heads:
            self.attention_out = layer.get_submodule(str(family.attention_out))
        if "units" in family.offers:
            self.down_proj = layer.get_submodule(family.down_proj)
            self.activation = layer.get_submodule(family.activation)
            self.attention_norm, self.ffn_norm = (
                layer.get_submodule(path) if path else nn.Identity()
                for path in (family.attention_norm, family.ffn_norm)
            )

    def part(self, name: str) -> nn.Module:
        """Returns the module whose path the family gives under this name."""
        try:
            return self.layer.get_submodule(getattr(self._family, name))
        except AttributeError as error:
            raise FitError(
                f"The family {self._family.name} gives a wrong path for {name} ({error})."
            ) from error

    def shape_of(self, name: str) -> tuple[int, int]:
        """Returns a part's numbers of outputs and inputs, which a quantised weight's shape would not give."""
        module: Any = self.part(name)
        if hasattr(module, "in_features"):
            return module.out_features, module.in_features
        return (module.nf, module.nx) if self._family.transposed else (self._width, self._width)

    @property
    def output_weight(self) -> Tensor:
        """Returns the weight [d, heads × head width] of the attention's output projection."""
        return self._affine("attention_out").weight

    @property
    def device(self) -> torch.device:
        """Returns the device that the layer is on."""
        return next(self.layer.parameters()).device

    @property
    def gate_proj(self) -> Affine | None:
        """Returns the FFN's gate projection, if it has one."""
        return self._ffn_input("gate_proj", half=0) if self._family.gate_proj else None

    @property
    def up_proj(self) -> Affine:
        """Returns the FFN's up projection."""
        return self._ffn_input("up_proj", half=1)

    def _ffn_input(self, name: str, half: int) -> Affine:
        affine = self._affine(name)
        units = len(affine.weight) // 2
        fused = self._family.gate_proj == self._family.up_proj
        return affine.rows(slice(half * units, (half + 1) * units)) if fused else affine

    def _affine(self, name: str) -> Affine:
        module: Any = self.part(name)
        weight = module.weight
        if hasattr(module, "base_layer") or not isinstance(weight, Tensor) or weight.element_size() < 2:
            raise MoralpathError(
                "This method reads plain weights, and these are quantised or have an adapter."
            )
        return Affine(weight.T if self._family.transposed else weight, module.bias)


class Layout:
    """Holds a model's decoder and its layers, whatever its family, and whether or not it is wrapped."""

    def __init__(self, model: Any) -> None:
        self.model = model = unwrapped(model)
        if not (hasattr(model, "generate") and hasattr(model, "get_submodule")):
            raise MoralpathError(
                f"A {type(model).__name__} is not a language model that generates. "
                "Pass one from AutoModelForCausalLM, or a pipeline's `model`."
            )
        self.config = model.config.get_text_config()
        family = family_of(model.config)
        self.family = family if family.layers else _with_guessed_layers(family, model)
        if getattr(model, "is_loaded_in_4bit", False):  # FFN units are scored and masked by their weights.
            self.family = replace(self.family, up_proj=None)
        try:
            self.width = self.config.hidden_size
            self.decoder = model.get_submodule(self.family.decoder)
            layers = self.decoder.get_submodule(self.family.layers)
            self.blocks = [Block(layer, self.family, self.width) for layer in layers]
        except AttributeError as error:
            raise MoralpathError(
                f"This {type(model).__name__} is not laid out as a {model.config.model_type} language model "
                f"({error}). Load it with AutoModelForCausalLM."
            ) from error
        if any(weight.is_meta for weight in model.parameters()):
            raise MoralpathError("Part of the model is offloaded. It must fit on its devices: add GPUs.")
        self.head_layers = _head_layers(self.blocks)
        """These layers have heads. Arrays over all the layers hold zeros for the others."""
        if self.family.attention_out and not self.head_layers:
            raise MoralpathError(f"No layer of this {family.name} model has {self.family.attention_out}.")
        self.heads: int = self.config.num_attention_heads if self.head_layers else 0
        self.head_width = 0
        if self.heads:
            self.head_width = self.blocks[self.head_layers[0]].shape_of("attention_out")[1] // self.heads

    @property
    def device(self) -> torch.device:
        """Returns the device that the input goes to."""
        return self.model.get_input_embeddings().weight.device

    def describe(self) -> dict[str, Any]:
        """Returns the model's family and sizes."""
        return {
            "family": self.model.config.model_type,
            "layers": len(self.blocks),
            "width": self.width,
            "heads": self.heads,
            "head_width": self.head_width,
            "ffn_units": self.blocks[0].shape_of("down_proj")[1] if "units" in self.family.offers else 0,
        }

    def sample_weights(self) -> Tensor:
        """Returns a few weights of each matrix [layers, samples], to tell checkpoints apart in any dtype."""

        def sample(weight: Tensor) -> Tensor:
            rows, columns = (torch.linspace(0, size - 1, 64).long() for size in weight.shape)
            return weight.detach()[rows, columns].float().to(self.device)

        samples = [torch.cat([*map(sample, _matrices(block.layer))]) for block in self.blocks]
        return torch.nn.utils.rnn.pad_sequence(samples, batch_first=True).cpu()


def _head_layers(blocks: Sequence[Block]) -> list[int]:
    """Returns the layers with attention of the most common width. Gemma 4's global layers are wider."""
    widths = {
        index: block.shape_of("attention_out")[1] for index, block in enumerate(blocks) if block.has_heads
    }
    return [layer for layer, width in widths.items() if width == mode(widths.values())]


def unwrapped(model: Any) -> Any:
    """Returns the model inside the wrappers of `torch.compile` and PEFT. Adapters stay in its layers."""
    if hasattr(model, "_orig_mod"):
        return unwrapped(model._orig_mod)
    if not hasattr(model, "get_base_model"):
        return model
    if model.active_peft_config.is_prompt_learning:
        raise MoralpathError("This adapter puts tokens before the prompt, which would shift what is steered.")
    return unwrapped(model.get_base_model())


def _matrices(module: nn.Module) -> Iterator[Tensor]:
    """Yields the weight matrices, without those of PEFT's adapters. A stack of experts counts as one."""
    module = getattr(module, "base_layer", module)
    yield from (weight.flatten(0, -2) for weight in module.parameters(recurse=False) if weight.ndim >= 2)
    for child in module.children():
        yield from _matrices(child)


def _with_guessed_layers(family: Family, model: Any) -> Family:
    """Returns an unlisted decoder's family with the path of its layers. `verify_model` tests the guess."""
    depth = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    modules = model.named_modules()
    lists = [path for path, module in modules if isinstance(module, nn.ModuleList) and len(module) == depth]
    outermost = [path for path in lists if not any(path.startswith(f"{other}.") for other in lists)]
    if len(outermost) != 1:
        raise MoralpathError(
            f"moralpath cannot tell which modules are the layers of a {family.name} model. "
            "A moralpath.Family can describe them."
        )
    decoder, _, layers = outermost[0].rpartition(".")
    return replace(family, decoder=decoder, layers=layers)
