"""`export`."""

from importlib import import_module

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.cli.bundles import add_bundle_arguments
from moralpath.data.mixes import read_alpha_texts
from moralpath.errors import MoralpathError
from moralpath.report.terminal import print_text
from stores.files import local_path


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_bundle_arguments(parser)
    add("--format", required=True, choices=("gguf", "peft"), help="For llama.cpp, or for PEFT.")
    add("--out", required=True, metavar="PATH", help="A file for gguf, and a folder for peft.")
    add("--alpha", help="0.7, or care=0.5,liberty=0.5. By default the first framework alone.")
    add("--force", action="store_true", help="Replace what is at --out.")


def main(parsed: Namespace) -> int:
    """Write a bundle, at one α, for another program, and say what is kept and what is lost."""
    from moralpath.bundle.contents import Bundle
    from moralpath.export.source import Source

    alpha = None if parsed.alpha is None else read_alpha_texts([parsed.alpha])
    source = Source.of(Bundle.open(parsed.steering, parsed.other_weights), alpha, parsed.model.as_dict())
    format_, out = import_module(f"moralpath.export.{parsed.format}"), local_path(parsed.out, "--out")
    for path in format_.files(out):
        if path.is_dir():
            raise MoralpathError(f"{path} is a folder. Give --out the name of a file.")
        if path.exists() and not parsed.force:
            raise MoralpathError(f"{path} exists. Choose another --out, or pass --force to replace it.")
    account, console = format_.write(source, out), Console()
    print_text(console, f"Kept: {account.kept}")
    for loss in account.lost:
        print_text(console, f"Lost: {loss}")
    print_text(console, f"Use: {account.use}", "bold")
    return 0
