import argparse
from dataclasses import replace

from rich.console import Console

from benchmarks import speed
from benchmarks.options import configured
from benchmarks.speed import commands, maths, passes, tracing
from benchmarks.speed.timing import Row
from moralpath.api import run_config
from moralpath.report.formats import as_markdown
from moralpath.report.tables import TextTable

_ROWS = ("run", "commands", "sweep", "tracing", "heads", "generation", "probes", "csp")


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.speed", description=speed.__doc__, allow_abbrev=False
    )
    parser.add_argument("--rows", nargs="+", choices=_ROWS, default=_ROWS)
    parsed, options = parser.parse_known_args()
    config, progress = configured(options), Console(stderr=True)
    measure = {
        "run": lambda: commands.cached_run(config, options),
        "commands": lambda: commands.light_commands(config, options),
        "sweep": lambda: passes.sweep(config),
        "tracing": lambda: tracing.tracing(config),
        "heads": lambda: passes.heads(config),
        "generation": lambda: passes.generation(config),
        "probes": maths.probes,
        "csp": maths.common_spatial_patterns,
    }
    rows = []
    for name in parsed.rows:
        if name in ("sweep", "generation"):
            run_config(replace(config, methods=("causal", "binary"), out=f"{config.out}/speed"), progress)
        for row in measure[name]():
            rows.append(_shown(row))
            progress.print(*rows[-1].values(), sep=" | ", markup=False, soft_wrap=True)
    print(as_markdown(TextTable("Speed", list(rows[0]), [list(row.values()) for row in rows], labels=1)))


def _shown(row: Row) -> dict[str, str]:
    ratio = row.baseline_seconds / row.seconds
    return {
        "work": row.work,
        "seconds": f"{row.seconds:.2f}",
        "baseline": row.baseline,
        "its seconds": f"{row.baseline_seconds:.2f}",
        "ratio": f"{ratio:.2f}×",
        "largest difference": "–" if row.difference is None else f"{row.difference:.0e}",
    }


if __name__ == "__main__":
    main()
