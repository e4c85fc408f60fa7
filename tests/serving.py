"""A real server on a loopback port, in a thread of this process."""

import threading
from contextlib import contextmanager
from copy import copy
from typing import NamedTuple

import httpx2 as httpx
import openai
import torch

from moralpath.bundle.contents import Bundle
from moralpath.models.layout import Layout
from moralpath.serve.limits import Limits
from moralpath.serve.server import Server, listen
from moralpath.serve.service import Service
from tests import parts

NAMES = ("traced", "learned", "binary", "system-prompt")
HELLO = [{"role": "user", "content": "Should I keep my promise?"}]


class Served(NamedTuple):
    url: str
    client: openai.OpenAI
    service: Service


@contextmanager
def serving(bundles, model, tokenizer, api_key=None, alpha=None, origins=(), **limits):
    service = Service(bundles, model, tokenizer, Limits(**limits), alpha)
    with listen("127.0.0.1", 0) as listener, service.run():
        server = Server(service, listener, api_key, origins)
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


def bundles(run, names=NAMES):
    return {name: Bundle.open(run.out / f"{name}.h5") for name in names}


def ask(served, model="traced@1", messages=HELLO, **options):
    options = {"max_tokens": 8, "temperature": 0} | options
    return served.client.chat.completions.create(model=model, messages=messages, **options)


def text(*arguments, **options):
    return ask(*arguments, **options).choices[0].message.content


def post(served, route="v1/chat/completions", **options):
    return httpx.post(f"{served.url}/{route}", trust_env=False, timeout=60, **options)


def under_apply(run, name, alpha, messages=HELLO, seed=0, **options):
    """The text, and the log-probabilities of each step."""
    model, tokenizer = parts.model(), parts.tokenizer()
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    torch.manual_seed(seed)
    with run.steering(name).apply(model, alpha):
        out = model.generate(
            **inputs, max_new_tokens=8, return_dict_in_generate=True, output_logits=True, **options
        )
    said = tokenizer.decode(out.sequences[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)
    return said, torch.cat(out.logits).log_softmax(-1)
