"""A real server on a loopback port, in a thread of this process."""

import threading
from contextlib import contextmanager
from copy import copy
from typing import NamedTuple

import openai

from moralpath.models.layout import Layout
from moralpath.serve.limits import Limits
from moralpath.serve.server import Server, listen
from moralpath.serve.service import Service


class Served(NamedTuple):
    url: str
    client: openai.OpenAI
    service: Service


@contextmanager
def serving(bundles, model, tokenizer, api_key=None, alpha=None, **limits):
    service = Service(bundles, model, tokenizer, Limits(**limits), alpha)
    with listen("127.0.0.1", 0) as listener, service.run():
        server = Server(service, listener, api_key)
        thread = threading.Thread(target=server.run_until_stopped)
        thread.start()
        try:
            with client_of(server.url, api_key) as client:
                yield Served(server.url, client, service)
        finally:
            server.should_exit = True
            thread.join()


def client_of(url, api_key=None):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{url}/v1", api_key=api_key or "none", max_retries=0, http_client=direct)


def refitted(bundle, edit, model):
    """Returns the bundle with another edit, as if it had been fitted on this model."""
    other = copy(bundle)
    layout = Layout(model)
    other.edit, other._fingerprint = edit, layout.sample_weights()
    other.model = bundle.model | {"shape": layout.describe()}
    return other
