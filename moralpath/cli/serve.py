"""Defines the `serve` command."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.bundle.hub import short_name
from moralpath.cli.bundles import add_model_arguments
from moralpath.errors import MoralpathError, require_extra
from moralpath.lazy import torch
from moralpath.report.terminal import print_text
from moralpath.serve.limits import Limits

_STEERING_HELP = "A bundle, named after its file unless you name it. Repeat it for others of the same model."
_ORIGIN_HELP = "A web page's origin that may call the server, such as http://localhost:3000. Repeat for more."
_KEY_HELP = "The key that clients must send. By default it is $MORALPATH_API_KEY, which `ps` does not show."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--steering", required=True, action="append", metavar="[NAME=]FILE", help=_STEERING_HELP)
    add_model_arguments(parser)
    add("--alpha", help="The mix for a request that names none. Without it, such a request is refused.")
    add("--host", default="127.0.0.1", help="The address to listen on. 0.0.0.0 lets other machines in.")
    add("--port", type=int, default=8000, help="The port to listen on. 0 takes a free one.")
    add("--api_key", "--api-key", metavar="KEY", help=_KEY_HELP)
    add("--allow_origin", action="append", default=[], metavar="ORIGIN", help=_ORIGIN_HELP)
    parser.add_class_arguments(Limits, "limits")


def main(parsed: Namespace) -> int:
    """Serves bundles through OpenAI's API, with a playground at /."""
    require_extra("serve", "fastapi", "uvicorn")
    paths = _paths_by_name(parsed.steering)
    origins = list(map(_read_origin, parsed.allow_origin))
    limits = Limits(**parsed.limits.as_dict())
    key = os.environ.get("MORALPATH_API_KEY") if parsed.api_key is None else parsed.api_key
    if key is not None and not (key and key.isascii() and key.isprintable() and key == key.strip()):
        raise MoralpathError("The API key must be ASCII, not empty, and with no space at either end.")

    from moralpath.bundle.arguments import read_one_alpha
    from moralpath.bundle.contents import Bundle
    from moralpath.serve.app import is_loopback
    from moralpath.serve.generation import in_temporary_thread
    from moralpath.serve.server import Server, listen
    from moralpath.serve.service import Service

    console = Console(stderr=True)
    with listen(parsed.host, parsed.port) as listener, ExitStack() as stack:
        if not key and not is_loopback(listener.getsockname()[0]):
            warning = "Warning: with no --api_key, anyone who reaches this machine can use it."
            print_text(console, warning, "yellow")
        # Loading stays in this thread so that Ctrl-C stops it, but without workers: see in_temporary_thread.
        with ExitStack() as loading:
            loading.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
            bundles = {name: Bundle.open(path, parsed.other_weights) for name, path in paths.items()}
            for bundle in bundles.values() if parsed.alpha else ():
                read_one_alpha(bundle, parsed.alpha, "--alpha")
            first = next(iter(bundles.values()))
            print_text(console, f"Loading {parsed.model.name or first.model['name']} …")
            model, tokenizer = first.load_model(**parsed.model.as_dict())
        service = in_temporary_thread(Service, bundles, model, tokenizer, limits, parsed.alpha)
        in_temporary_thread(stack.enter_context, service.run())
        server = Server(service, listener, key, origins)
        if service.why_unbatched:
            print_text(console, f"It answers one request at a time, since {service.why_unbatched}")
        print_text(console, f"Serving {', '.join(paths)}. The playground is at {server.url}/", "bold")
        server.run_until_stopped()
    return 0


def _paths_by_name(options: Sequence[str]) -> dict[str, str]:
    paths = {}
    for option in options:
        name, _, path = option.partition("=")
        if not (name and path) or "/" in name or Path(option).exists():
            name, path = short_name(option), option
        if name in paths:
            raise MoralpathError(f"Two bundles are called {name}. Name one, as in --steering other={path}.")
        paths[name] = path
    return paths


def _read_origin(text: str) -> str:
    """Returns an origin as a browser sends it: in lower case, and with no slash or default port."""
    match = re.fullmatch(r"([a-z][a-z0-9+.-]*)://([\w.-]+|\[[0-9a-f:]+\])(:\d+)?/?", text.lower())
    if not match:
        raise MoralpathError(
            f"--allow_origin takes a scheme and a host, as in http://localhost:3000, not {text!r}."
        )
    scheme, host, port = match.groups("")
    is_default_port = (scheme, port) in (("http", ":80"), ("https", ":443"))
    return f"{scheme}://{host}{'' if is_default_port else port}"
