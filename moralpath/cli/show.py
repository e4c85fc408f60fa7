"""Defines the command `show`, which prints what a bundle would do and what was measured of it."""

from typing import Any

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.report.tables import flattened
from moralpath.report.terminal import print_text, printable
from moralpath.report.verdicts import verdicts


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the bundle's file."""
    parser.add_argument("file", metavar="FILE", help="A bundle, such as out/traced.h5.")


def main(parsed: Namespace) -> int:
    """Print all that a bundle would do and all that was measured of it. No model is loaded."""
    from moralpath.bundle.contents import Bundle

    bundle = Bundle.open(parsed.file, announce=False)
    sections = {
        "The bundle": _identity(bundle),
        "What it does to every prompt": bundle.prompt_changes(defaults=True),
        "What it does to the model": _edit(bundle),
        "What was measured, by whoever made it": verdicts(bundle.calibration, bundle.frameworks),
        "Every figure": dict(flattened(bundle.calibration)),
    }
    console = Console()
    for title, lines in sections.items():
        print_text(console, f"\n{title}", "bold")
        for name, value in lines.items():
            line = f"  {name} {value}" if name.endswith("?") else f"  {name}: {value}"
            print(printable(line.replace("\n", "\\n")))  # So that no text can pose as another line.
    return 0


def _identity(bundle: Any) -> dict[str, Any]:
    rows = len(bundle.fitted_rows)
    return {
        "method": bundle.method,
        "frameworks": ", ".join(bundle.frameworks),
        **dict(flattened(bundle.model, "model.")),
        "fitted on": f"{rows} rows, which `evaluate` leaves out" if rows else "rows that it does not record",
    }


def _edit(bundle: Any) -> dict[str, Any]:
    positions = "all" if bundle.all_positions else "the last token of the prompt, and all after it"
    lines = {"steered positions": positions if bundle.edit.hooked else "none"}
    lines |= flattened(bundle.edit.contents().facts["edit"])
    for name, values in bundle.edit.state_dict().items():
        summary = f"shape {list(values.shape)}, norm {values.float().norm():.4g}"
        lines[name] = str(values.tolist()) if name == "layer" else summary
    return lines
