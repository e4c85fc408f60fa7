"""The progress bar of long work."""

from rich import progress
from rich.console import Console


def progress_bar(console: Console) -> progress.Progress:
    """Returns a bar with a count and the time left, which it estimates from up to an hour of steps."""
    return progress.Progress(
        progress.TextColumn("{task.description:<11}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        speed_estimate_period=3600,
        refresh_per_second=1,
    )
