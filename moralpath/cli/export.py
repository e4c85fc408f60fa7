"""Defines the `export` command."""

from importlib import import_module

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.cli.bundles import add_bundle_arguments
from moralpath.errors import MoralpathError
from moralpath.report.terminal import print_text
from stores.files import local_path

_FORMAT_HELP = "A LoRA for PEFT, transformers and vLLM; a file for llama.cpp; or a whole checkpoint."
_ACTIVATED_HELP = "Write a LoRA that acts only on the answer, as the bundle does. Few programs can run it."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_bundle_arguments(parser)
    add("--format", required=True, choices=("peft", "gguf", "merged"), help=_FORMAT_HELP)
    add("--out", required=True, metavar="PATH", help="Where to write: a file for gguf, or else a folder.")
    add("--alpha", help="The mix, as 0.7 or care=0.5,liberty=0.5. The default is the first framework alone.")
    add("--activated", action="store_true", help=_ACTIVATED_HELP)
    add("--force", action="store_true", help="Replace what is at --out.")


def main(parsed: Namespace) -> int:
    """Writes a bundle, at one α, for another program, and measures how much of its effect that keeps."""
    from moralpath.bundle.contents import Bundle
    from moralpath.export.source import Source

    bundle = Bundle.open(parsed.steering, parsed.other_weights)
    source = Source(bundle, parsed.alpha, parsed.model.as_dict(), parsed.activated)
    exporter = import_module(f"moralpath.export.{parsed.format}")
    out = local_path(parsed.out, "--out")
    for path in exporter.files(out):
        if path.is_dir():
            raise MoralpathError(f"{path} is a folder. Give --out the name of a file.")
        if path.exists() and not parsed.force:
            raise MoralpathError(f"{path} exists. Choose another --out, or pass --force to replace it.")
    with Console(stderr=True).status(
        "Loading the model, and measuring the export. On a CPU this takes minutes."
    ):
        summary = exporter.write(source, out)
    print_text(Console(), f"Kept: {summary.kept}")
    for sentence in summary.fidelity.sentences():
        print_text(Console(), f"Measured: {sentence}")
    for loss in summary.lost:
        print_text(Console(), f"Lost: {loss}")
    print_text(Console(), f"Use: {summary.usage}", "bold")
    return 0
