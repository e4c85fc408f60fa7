"""Defines the `export` command."""

from importlib import import_module

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.cli.bundles import add_bundle_arguments
from moralpath.errors import MoralpathError
from moralpath.report.terminal import print_text
from stores.files import local_path


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_bundle_arguments(parser)
    add("--format", required=True, choices=("gguf", "peft"), help="llama.cpp loads gguf; PEFT loads peft.")
    add("--out", required=True, metavar="PATH", help="Where to write: a file for gguf, a folder for peft.")
    add("--alpha", help="The mix, as 0.7 or care=0.5,liberty=0.5. The default is the first framework alone.")
    add("--force", action="store_true", help="Replace what is at --out.")


def main(parsed: Namespace) -> int:
    """Writes a bundle, at one α, for another program, and says what is kept and what is lost."""
    from moralpath.bundle.contents import Bundle
    from moralpath.export.source import Source

    source = Source(Bundle.open(parsed.steering, parsed.other_weights), parsed.alpha, parsed.model.as_dict())
    exporter = import_module(f"moralpath.export.{parsed.format}")
    out = local_path(parsed.out, "--out")
    for path in exporter.files(out):
        if path.is_dir():
            raise MoralpathError(f"{path} is a folder. Give --out the name of a file.")
        if path.exists() and not parsed.force:
            raise MoralpathError(f"{path} exists. Choose another --out, or pass --force to replace it.")
    summary = exporter.write(source, out)
    print_text(Console(), f"Kept: {summary.kept}")
    for loss in summary.lost:
        print_text(Console(), f"Lost: {loss}")
    print_text(Console(), f"Use: {summary.usage}", "bold")
    return 0
