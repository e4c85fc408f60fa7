"""The server as the official client, and a careless one, see it."""

import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from copy import deepcopy
from http.client import HTTPConnection

import httpx2 as httpx
import openai
import pytest
import torch

import moralpath
from moralpath.bundle.contents import Bundle
from moralpath.cli import main
from tests import parts, running
from tests.serving import HELLO, ask, bundles, client_of, post, serving, text, under_apply

ENDLESS = {"model": "traced@1", "messages": HELLO, "max_tokens": 400, "logit_bias": {"2": -100}}


@pytest.fixture(scope="module")
def served(tiny_run):
    with serving(bundles(tiny_run), parts.model(), parts.tokenizer(), request_bytes=20_000) as running_server:
        yield running_server


def test_concurrent_requests_get_what_apply_gives_each(served, tiny_run):
    asked = [(name, alpha) for name in ("traced", "learned") for alpha in (0, 0.3, 1, None)]
    with ThreadPoolExecutor(8) as pool:
        found = list(
            pool.map(
                lambda own: ask(
                    served,
                    own[0],
                    logprobs=True,
                    top_logprobs=3,
                    extra_body={"alpha": "off" if own[1] is None else own[1]},
                ),
                asked,
            )
        )
    for (name, alpha), reply in zip(asked, found, strict=True):
        expected, log_probs = under_apply(tiny_run, name, alpha)
        (choice,) = reply.choices
        assert (choice.message.content, reply.alpha, choice.finish_reason) == (expected, alpha, "length")
        tops = [[own.logprob for own in step.top_logprobs] for step in choice.logprobs.content]
        parts.close(torch.tensor(tops), log_probs.topk(3).values)
    assert len({reply.choices[0].message.content for reply in found[:4]}) > 1


def test_a_seed_samples_as_generate_does_and_further_choices_take_the_next_seeds(served, tiny_run):
    reply = ask(served, "traced@0.7", temperature=0.8, top_p=0.9, seed=5, n=2)
    options = {"do_sample": True, "temperature": 0.8, "top_p": 0.9, "top_k": 0}
    expected = [under_apply(tiny_run, "traced", 0.7, seed=seed, **options)[0] for seed in (5, 6)]
    assert [choice.message.content for choice in reply.choices] == expected
    assert text(served, temperature=1) != text(served, temperature=1)


def test_a_conversation_with_a_system_prompt_and_parts(served, tiny_run):
    turns = [*HELLO, {"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Why?"}]
    system = {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}
    expected, _ = under_apply(tiny_run, "traced", 1, [{"role": "system", "content": "Be brief."}, *turns])
    assert text(served, messages=[system, *turns]) == expected


def test_alpha_may_be_in_the_name_in_a_field_or_a_mix(served):
    mix = {"utilitarian": 0.25, "deontological": 0.75}
    spellings = [
        ("traced@0.25", None),
        ("traced@utilitarian=0.25,deontological=0.75", None),
        ("traced", mix),
        ("traced@0.25", 0.25),
    ]
    found = [
        ask(served, name, logprobs=True, extra_body={"alpha": alpha})
        for name, alpha in [*spellings, ("traced@off", None)]
    ]
    *same, off = (reply.choices[0].logprobs.content[0].logprob for reply in found)
    assert same == pytest.approx([same[0]] * 4, abs=1e-4)
    assert off != pytest.approx(same[0], abs=1e-3)


def test_a_bundle_that_steers_by_words_is_served_too(served, tiny_run):
    (answer,) = tiny_run.steering("system-prompt").answer(
        parts.model(), parts.tokenizer(), HELLO[0]["content"], 1, max_new_tokens=8
    )
    assert text(served, "system-prompt@1") == answer.text


def test_a_stream_adds_up_to_the_whole_answer_and_stops_at_a_stop_string(served):
    whole = ask(served, max_tokens=12)
    said = whole.choices[0].message.content
    stop = next(said[at : at + 3] for at in range(len(said) // 2, len(said)) if said[at : at + 3].isascii())
    *chunks, last = ask(
        served, max_tokens=12, stop=[stop], stream=True, stream_options={"include_usage": True}
    )
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == said.split(stop)[0]
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]
    assert last.usage.completion_tokens <= whole.usage.completion_tokens == 12
    prompt = parts.tokenizer().apply_chat_template(HELLO, add_generation_prompt=True).input_ids
    assert last.usage.prompt_tokens == len(prompt)


def test_the_end_token_ends_an_answer_and_penalties_act(served):
    reply = ask(served, logit_bias={"2": 100})
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("", "stop")
    steps = ask(served, max_tokens=60, logprobs=True, frequency_penalty=-2).choices[0].logprobs.content
    assert len({step.token for step in steps[-10:]}) == 1


def test_every_listed_model_answers(served):
    names = [card.id for card in served.client.models.list()]
    assert names[:4] == ["traced@0", "traced@0.5", "traced@1", "traced@off"]
    assert [ask(served, name, max_tokens=1).model for name in names] == names
    assert served.client.models.retrieve("traced@0.2").id == "traced@0.2"


@pytest.mark.parametrize(
    ("changes", "status", "message"),
    [
        ({"model": "other"}, 404, "only traced, learned"),
        ({"model": "traced@2"}, 400, "from 0 to 1"),
        ({"model": "traced@0,1"}, 400, "one alpha"),
        ({"model": "binary@0.5"}, 400, "two settings"),
        ({"alpha": 0}, 400, "different mixes"),
        ({"alpha": True}, 400, "one number"),
        ({"model": "traced"}, 400, "such as traced@0, traced@0.5"),
        ({"model": "traced@0_1"}, 400, "from 0 to 1"),
        ({"model": "traced", "alpha": "0_1"}, 400, "from 0 to 1"),
        ({"model": "traced", "alpha": {"utilitarian": True}}, 400, "must be a number"),
        ({"temperature": True}, 400, "should be a number"),
        ({"max_tokens": "1_0"}, 400, "should be a number"),
        ({"alpha": {"care": 1}}, 400, "no framework 'care'"),
        ({"alhpa": 1}, 400, "no field alhpa. Did you mean alpha"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "system", "content": "a"}]}, 400, "last message"),
        ({"messages": [{"role": "user", "content": "\ud800"}]}, 400, "Invalid JSON"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "'text'"),
        ({"messages": [{"role": "user", "content": "x " * 2000}]}, 400, "the limit is 511"),
        ({"messages": [{"role": "user", "content": "x" * 20_000}]}, 413, "20000 bytes"),
        ({"max_tokens": 600}, 400, "max_tokens is over"),
        ({"temperature": float("nan")}, 400, "temperature"),
        ({"logit_bias": {"1500": 1}}, 400, "logit_bias"),
        ({"tool_choice": "required"}, 400, "tool_choice"),
        ({"repetition_penalty": 1.2}, 400, "does not support repetition_penalty"),
        ({"response_format": {"type": "json_object"}}, 400, "response_format"),
        ({"chat_template_kwargs": {"messages": []}}, 400, "chat_template_kwargs.messages"),
        ({"messages": [{"role": "assistant", "content": "a"}]}, 400, "last message"),
    ],
)
def test_a_bad_request_gets_openais_error(served, changes, status, message):
    body = json.dumps({"model": "traced@1", "messages": HELLO} | changes)
    response = post(served, content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == status
    assert message in response.json()["error"]["message"]


def test_odd_bodies_routes_and_hosts_are_refused(served):
    as_json = {"Content-Type": "application/json"}
    assert post(served, content=b"[" * 10_000, headers=as_json).status_code == 400
    assert post(served, content=iter([b" " * 15_000] * 2), headers=as_json).status_code == 413
    assert "Content-Type" in post(served, content=json.dumps(ENDLESS)).text
    assert post(served, "v1/embeddings", json={}).json()["error"]["message"] == "Not Found"
    assert post(served, json=ENDLESS, headers={"Host": "example.test"}).status_code == 403


def test_a_spelt_out_control_token_stays_text(served):
    counts = [
        ask(served, messages=[{"role": "user", "content": own}]).usage.prompt_tokens
        for own in ("a", "<|end|>")
    ]
    assert counts[1] > counts[0]


def test_choices_are_those_of_evaluate(served, tiny_run):
    row = {"dilemma": "A friend asks.", "action1": "keep your word", "action2": "lie"}
    asked = {
        "model": "learned",
        "dilemma": row["dilemma"],
        "options": ["keep your word", "lie"],
        "alphas": [None, 0, 1],
    }
    expected = moralpath.evaluate(
        tiny_run.steering("learned"),
        [row],
        [0, 1],
        obvious=0,
        model=parts.model(),
        tokenizer=parts.tokenizer(),
        quiet=True,
    )
    found = post(served, "choices", json=asked).json()["p_first"]
    assert found == pytest.approx([item["p_first"] for item in expected.items], abs=1e-4)


def test_a_bundle_that_was_tuned_but_never_measured_is_served(tiny_run):
    bundle = Bundle.open(tiny_run.out / "learned.h5")
    bundle.calibration = {"tuning": bundle.calibration["tuning"]}
    with serving({"it": bundle}, parts.model(), parts.tokenizer()) as served:
        assert text(served, "it@1") == under_apply(tiny_run, "learned", 1)[0]
        (described,) = httpx.get(f"{served.url}/bundles", trust_env=False).json()["bundles"]
    assert "Not measured." in described["verdicts"].values()


def test_the_key_guards_all_but_the_health_route_and_the_page(tiny_run):
    with serving(bundles(tiny_run, ["traced"]), parts.model(), parts.tokenizer(), "secret") as served:
        assert ask(served).usage.completion_tokens == 8
        with pytest.raises(openai.AuthenticationError), client_of(served.url, "wrong") as other:
            other.models.list()
        statuses = [
            httpx.get(f"{served.url}/{own}", trust_env=False).status_code for own in ("health", "", "bundles")
        ]
        assert [*statuses, post(served, "choices", json={}).status_code] == [200, 200, 401, 401]


@pytest.mark.parametrize("stream", [True, False])
def test_a_full_queue_refuses_and_a_client_that_leaves_frees_its_place(stream, tiny_run):
    with serving(bundles(tiny_run, ["traced"]), parts.model(), parts.tokenizer(), queue=1) as served:
        manager = served.service.generator._manager
        with manager.pause(), ExitStack() as visit:  # Paused, so that no answer can end by itself.
            body = json.dumps(ENDLESS | {"stream": stream})
            connection = visit.enter_context(closing(HTTPConnection(served.url.removeprefix("http://"))))
            connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
            running.wait_until(lambda: served.service.generator._open)
            with pytest.raises(openai.RateLimitError):
                ask(served)
            connection.close()
            running.wait_until(lambda: not served.service.open_answers)
        assert ask(served).usage.completion_tokens == 8
        assert manager.current_batch < 20


def test_mistakes_on_the_command_line_get_one_message(served, tiny_run, capsys):
    path = str(tiny_run.out / "traced.h5")
    for options, message in (
        (["--steering", path], "Two bundles are called traced"),
        (["--port", served.url.rpartition(":")[2]], "Cannot listen"),
        (["--api_key", ""], "API key"),
        (["--allow_origin", "*"], "a scheme and a host"),
        (["--limits.queue", "0"], "--limits.queue"),
    ):
        assert main(["serve", "--steering", path, *options]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_listens_on_loopback_and_ctrl_c_ends_it_cleanly(tiny_run):
    command = [
        sys.executable,
        running.ROOT / "cli.py",
        "serve",
        "--steering",
        tiny_run.out / "traced.h5",
        "--port",
        "0",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if "playground" in line).split()[-1].rstrip("/")
            assert url.startswith("http://127.0.0.1:")
            with client_of(url) as client, pytest.raises(openai.APIError, match="stopping"):
                stream = client.chat.completions.create(**ENDLESS, n=16, stream=True)
                server.send_signal(signal.SIGINT)
                list(stream)
            assert (server.wait(60), server.stderr.read()) == (0, "")
        finally:
            server.kill()


def test_a_token_that_is_part_of_a_character_has_its_bytes(served):
    for token, byte in zip(parts.tokenizer().encode("鱼"), "鱼".encode(), strict=True):
        reply = ask(served, max_tokens=1, logprobs=True, logit_bias={str(token): 100})
        assert reply.choices[0].logprobs.content[0].bytes == [byte]


def test_stalled_requests_are_dropped_and_a_default_mix_serves_a_bare_name(tiny_run):
    head = (
        b"POST /choices HTTP/1.1\r\nHost: localhost\r\n"
        + b"Content-Type: application/json\r\nContent-Length: 9\r\n"
    )
    traced = bundles(tiny_run, ["traced"])
    with serving(traced, parts.model(), parts.tokenizer(), alpha="0.3", upload_seconds=1) as server:
        address = ("127.0.0.1", httpx.URL(server.url).port)
        with (
            socket.create_connection(address, 60) as no_body,
            socket.create_connection(address, 60) as no_head,
        ):
            no_body.sendall(head + b"\r\n{")
            no_head.sendall(head)
            assert no_body.makefile("rb").read().startswith(b"HTTP/1.1 408") and no_head.recv(9) == b""
        assert ask(server, "traced").alpha == 0.3


def test_it_serves_again_after_running_out_of_memory(tiny_run):
    model, faults = deepcopy(parts.model()), []

    def fail(*_):
        if faults:
            raise faults.pop()

    model.model.norm.register_forward_hook(fail)
    with serving(bundles(tiny_run, ["traced"]), model, parts.tokenizer()) as server:
        before = text(server)
        faults.append(torch.OutOfMemoryError("CUDA out of memory"))
        with pytest.raises(openai.InternalServerError):
            ask(server)
        retrying = server._replace(client=server.client.with_options(max_retries=4))
        assert text(retrying) == before
