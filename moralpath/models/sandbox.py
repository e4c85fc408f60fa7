"""Renders a chat template that a bundle or an option brought, in a process with limits on time and memory.

Jinja's own sandbox stops a template from reaching Python, but not from looping or filling the memory.
This file is also the program of that process, so it imports nothing of moralpath.
"""

import json
import resource
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

_SECONDS = 0.5  # This is processor time, so a busy machine does not shorten it.
_EXTRA_BYTES = 64 * 2**20
_MAX_ADDED_CHARACTERS = 100_000


class Sandbox:
    """Keeps the process between calls, and starts another after a template has killed it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: Any = None

    def render(self, **arguments: Any) -> str:
        """Returns the text of transformers' `render_jinja_template`, or raises ValueError."""
        request = json.dumps(arguments)
        with self._lock:
            # Taken out while in use, so that an interrupted call leaves no reply behind for the next.
            process, self._process = self._process, None
            if process is None or process.poll() is not None:
                pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
                command = [sys.executable, "-P", __file__]
                process = subprocess.Popen(
                    command, stderr=subprocess.DEVNULL, start_new_session=True, **pipes
                )
            print(request, file=process.stdin, flush=True)
            line = process.stdout.readline()
            if not line:
                process.communicate()
                raise ValueError(f"it runs for over {_SECONDS} seconds")
            self._process = process
        reply = json.loads(line)
        if "error" in reply:
            raise ValueError(reply["error"])
        return reply["text"]


SANDBOX = Sandbox()


def _serve() -> None:
    sys.modules["torch"] = None  # type: ignore[assignment]  # It would take seconds to import.
    from transformers.utils.chat_template_utils import render_jinja_template

    with suppress(OSError):  # Only Linux has this file, and enforces the limit.
        size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + _EXTRA_BYTES, size + _EXTRA_BYTES))
    for line in sys.stdin:
        # With no handler the signal ends the process, even in the middle of C code.
        signal.setitimer(signal.ITIMER_PROF, _SECONDS)
        try:
            (text,), _ = render_jinja_template(**json.loads(line))
            if len(text) > len(line) + _MAX_ADDED_CHARACTERS:
                raise ValueError(f"it adds over {_MAX_ADDED_CHARACTERS:,} characters")
            reply = {"text": text}
        except Exception as error:  # A template can raise anything.
            reply = {"error": str(error)[:200] or "it takes too much memory"}
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    _serve()
