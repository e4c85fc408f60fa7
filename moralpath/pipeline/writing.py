"""The progress bar is in moralpath.progress."""

from moralpath.progress import progress_bar as progress_bar
