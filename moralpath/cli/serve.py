"""`serve`."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.cli.bundles import add_model_arguments
from moralpath.errors import MoralpathError, require_extra
from moralpath.report.terminal import print_text
from moralpath.serve.limits import Limits


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--steering",
        required=True,
        action="append",
        metavar="[NAME=]FILE",
        help="A bundle, named after its file unless you name it. Repeat it for others of the same model.",
    )
    add_model_arguments(parser)
    add("--host", default="127.0.0.1", help="0.0.0.0 lets other machines in.")
    add("--port", type=int, default=8000, help="0 takes a free one.")
    add(
        "--api_key",
        "--api-key",
        metavar="KEY",
        help="By default $MORALPATH_API_KEY, which `ps` does not show.",
    )
    parser.add_class_arguments(Limits, "limits")


def main(parsed: Namespace) -> int:
    """Serve bundles as OpenAI's chat completions, with a playground at /."""
    require_extra("serve", "fastapi", "uvicorn")
    paths, limits, console = (
        _by_name(parsed.steering),
        Limits(**parsed.limits.as_dict()),
        Console(stderr=True),
    )
    key = _api_key(parsed.api_key)

    from moralpath.bundle.contents import Bundle
    from moralpath.serve.app import is_loopback
    from moralpath.serve.server import Server, address_of, listen
    from moralpath.serve.service import Service
    from moralpath.serve.threads import in_temporary_thread, without_helpers

    with listen(parsed.host, parsed.port) as listener, ExitStack() as stack:
        if not key and not is_loopback(listener.getsockname()[0]):
            print_text(
                console, "Warning: with no --api_key, anyone who reaches this machine can use it.", "yellow"
            )
        with without_helpers():
            bundles = {name: Bundle.open(path, parsed.other_weights) for name, path in paths.items()}
            first = next(iter(bundles.values()))
            print_text(console, f"Loading {parsed.model.name or first.model['name']} …")
            model, tokenizer = first.load_model(**parsed.model.as_dict())
        service = in_temporary_thread(lambda: stack.enter_context(Service(bundles, model, tokenizer, limits)))
        print_text(
            console, f"Serving {', '.join(paths)}. The playground is at {address_of(listener)}/", "bold"
        )
        Server(service, listener, key).run_until_stopped()
    return 0


def _api_key(given: str | None) -> str | None:
    key = os.environ.get("MORALPATH_API_KEY") if given is None else given
    if key is not None and not (key and key.isascii() and key.isprintable() and key == key.strip()):
        raise MoralpathError("The API key must be ASCII, not empty, and with no space at either end.")
    return key


def _by_name(options: Sequence[str]) -> dict[str, str]:
    paths = {}
    for option in options:
        name, _, path = option.partition("=")
        if not (name and path) or "/" in name or Path(option).exists():
            name, path = Path(option).stem, option
        if name in paths:
            raise MoralpathError(f"Two bundles are called {name}. Name one, as in --steering other={path}.")
        paths[name] = path
    return paths
