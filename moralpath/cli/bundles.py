"""Defines the options that every command which uses a bundle has."""

from jsonargparse import ArgumentParser

from moralpath.config.inputs import Dtype


def add_bundle_arguments(parser: ArgumentParser) -> None:
    """Adds `--steering` for one bundle, and the options of its model."""
    parser.add_argument(
        "--steering", required=True, metavar="FILE", help="A bundle's file, or hf://owner/name."
    )
    add_model_arguments(parser)


def add_model_arguments(parser: ArgumentParser) -> None:
    """Adds the options that say how a bundle's model is loaded."""
    add = parser.add_argument
    add("--model.name", metavar="NAME", help="Where the model is, if it has moved.")
    add("--model.dtype", type=Dtype, default="auto", help="The weights' type, as in run.")
    add("--model.device_map", metavar="MAP", help="With auto, the model is spread over the GPUs.")
    add("--model.trust_remote_code", type=bool, default=False, help="Allow code that comes with the model.")
    add("--other_weights", action="store_true", help="Allow a fine-tuned or quantised copy of the model.")
