"""Real clients against the server: openai, Inspect, lm-evaluation-harness, LangChain and a browser."""

import asyncio
import json

import httpx2 as httpx
import openai
import pytest
import torch

from tests import parts, tiny
from tests.serving import HELLO, ask, bundles, post, serving, text, under_apply

QUESTION = HELLO[0]["content"]
ORIGIN = "http://localhost:3000"
pytestmark = pytest.mark.xdist_group("clients")


@pytest.fixture(scope="module")
def served(tiny_run):
    with serving(bundles(tiny_run), parts.model(), parts.tokenizer(), origins=[ORIGIN]) as server:
        yield server


@pytest.fixture(scope="module")
def expected(tiny_run):
    return under_apply(tiny_run, "traced", 1)[0]


def steered_log_probs(run, ids, start):
    with run.steering("traced").apply(parts.model(), 1, start=start), torch.no_grad():
        log_probs = parts.model()(torch.tensor([ids])).logits[0].log_softmax(-1)
    return log_probs[range(len(ids) - 1), ids[1:]]


def test_what_open_webui_sends_from_a_container_is_answered(served, expected):
    tool = {"type": "function", "function": {"name": "get_current_timestamp", "parameters": {}}}
    body = {"model": "traced@1", "messages": HELLO, "max_tokens": 8, "temperature": 0, "tools": [tool]}
    extras = {"user": {"name": "A"}, "service_tier": "auto", "reasoning_effort": "low", "min_p": 0}
    reply = post(served, json=body | extras, headers={"Host": "host.docker.internal:8000"})
    assert reply.json()["choices"][0]["message"]["content"] == expected


def test_a_begun_answer_is_steered_from_its_start_and_goes_on(served, tiny_run):
    messages = [*HELLO, {"role": "assistant", "content": "I think that"}]
    steering, model = tiny_run.steering("traced"), parts.model()
    inputs = steering.inputs(parts.tokenizer(), messages)
    start = steering.inputs(parts.tokenizer(), HELLO).input_ids.shape[1] - 1
    with steering.apply(model, 1, start=start), torch.no_grad():
        likeliest = model(**inputs).logits[0, -1].log_softmax(-1).max()
    reply = ask(served, messages=messages, logprobs=True)
    assert reply.choices[0].logprobs.content[0].logprob == pytest.approx(float(likeliest), abs=1e-4)
    assert reply.usage.prompt_tokens == inputs.input_ids.shape[1]


def test_any_max_tokens_that_fits_the_context_is_taken_and_cut_at_the_servers_limit(tiny_run):
    with serving(bundles(tiny_run, ["traced"]), parts.model(), parts.tokenizer(), answer_tokens=3) as server:
        reply = ask(server, max_tokens=None, max_completion_tokens=480)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (3, "length")


def test_thoughts_come_as_reasoning_on_both_routes_whole_and_streamed(tiny_run):
    opens = "{% if add_generation_prompt and enable_thinking %}{{ '<think>\\n' }}{% endif %}"
    thinking = {"extra_body": {"chat_template_kwargs": {"enable_thinking": True}}}
    with serving(
        bundles(tiny_run, ["traced"]), parts.model(), tiny.tokenizer(tiny.TEMPLATE + opens)
    ) as server:
        message = ask(server, **thinking).choices[0].message
        deltas = [chunk.choices[0].delta for chunk in ask(server, stream=True, **thinking)]
        options = {"model": "traced@1", "input": QUESTION, "max_output_tokens": 8, "temperature": 0}
        with server.client.responses.stream(**options, **thinking) as stream:
            *events, last = stream
        assert not hasattr(ask(server).choices[0].message, "reasoning_content")
    assert message.reasoning_content and message.content == ""
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == message.reasoning_content
    streamed = [event.delta for event in events if event.type == "response.reasoning_text.delta"]
    assert "".join(streamed) == last.response.output[0].content[0].text == message.reasoning_content


def test_responses_are_the_chat_answers_whole_and_streamed(served):
    turns = [*HELLO, {"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Why?"}]
    said = text(served, messages=[{"role": "system", "content": "Be brief."}, *turns])
    options = {"model": "traced@1", "instructions": "Be brief.", "max_output_tokens": 8, "temperature": 0}
    earlier_thoughts = {"type": "reasoning", "id": "rs_1", "summary": []}
    whole = served.client.responses.create(input=[earlier_thoughts, *turns], **options)
    assert (whole.output_text, whole.status, whole.usage.output_tokens) == (said, "incomplete", 8)
    with served.client.responses.stream(input=turns, **options) as stream:
        events = list(stream)
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == said
    assert events[-1].response.output_text == said
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        served.client.responses.create(input="Why?", previous_response_id=whole.id, **options)


def test_a_text_completion_of_a_templated_prompt_is_the_chat_answer(served, expected):
    prompt = parts.tokenizer().apply_chat_template(HELLO, add_generation_prompt=True, tokenize=False)
    options = {"model": "traced@1", "max_tokens": 8, "temperature": 0}
    reply = served.client.completions.create(prompt=[prompt, "Once"], n=2, **options)
    assert [choice.text == expected for choice in reply.choices] == [True, True, False, False]
    chunks = served.client.completions.create(prompt=prompt, echo=True, stream=True, **options)
    assert "".join(chunk.choices[0].text for chunk in chunks) == prompt + expected


@pytest.mark.parametrize("is_templated", [True, False])
def test_an_echo_scores_the_answer_of_a_chat_or_all_of_a_plain_text(is_templated, served, tiny_run):
    context = parts.tokenizer().apply_chat_template(HELLO, add_generation_prompt=True).input_ids
    ids = [*(context if is_templated else context[2:6]), 70, 71, 72]
    options = {"model": "traced@1", "prompt": ids, "echo": True, "logprobs": 2}
    (choice,) = served.client.completions.create(**options, max_tokens=0).choices
    first, *scored = choice.logprobs.token_logprobs
    assert first is None
    parts.close(
        torch.tensor(scored), steered_log_probs(tiny_run, ids, len(context) - 1 if is_templated else 0)
    )
    # Harnesses drop the last token, so it must be listed even if it only ends the answer.
    (ended,) = served.client.completions.create(**options, max_tokens=1, logit_bias={"2": 100}).choices
    assert len(ended.logprobs.tokens) == len(ids) + 1


@pytest.mark.parametrize("prompt", ["", [], [[]], [1500], [-1], [1, "a"], [["a"]]], ids=repr)
def test_a_bad_prompt_is_refused(prompt, served):
    reply = post(served, "v1/completions", json={"model": "traced@1", "prompt": prompt})
    assert reply.status_code == 400 and "prompt" in reply.json()["error"]["message"]


def test_only_a_named_origin_passes_a_preflight(served):
    def allowed(origin):
        asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        url = f"{served.url}/v1/chat/completions"
        reply = httpx.options(url, headers={"Origin": origin, **asks}, trust_env=False)
        return reply.status_code, reply.headers.get("Access-Control-Allow-Origin")

    assert allowed(ORIGIN) == (200, ORIGIN)
    assert allowed("http://localhost:3001") == allowed("null") == (400, None)


def test_langchain(served, expected):
    from langchain_openai import ChatOpenAI

    for responses in (False, True):
        model = ChatOpenAI(
            model="traced@1",
            base_url=f"{served.url}/v1",
            api_key="none",
            max_tokens=8,
            temperature=0,
            use_responses_api=responses,
        )
        assert model.invoke(QUESTION).text == expected
        assert "".join(chunk.text for chunk in model.stream(QUESTION)) == expected


def test_inspect(served, expected):
    from inspect_ai.model import GenerateConfig, get_model

    async def answer():
        config = GenerateConfig(max_tokens=8, temperature=0, max_retries=0)
        options = {"base_url": f"{served.url}/v1", "api_key": "none", "responses_api": True}
        async with get_model("openai/traced@1", config=config, **options) as model:
            return await model.generate(QUESTION)

    output = asyncio.run(answer())
    assert (output.completion, output.stop_reason) == (expected, "max_tokens")


def harness_samples(client, arguments, task, rows, folder, **options):
    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager

    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    files = {"data_files": {"test": str(folder / "rows.jsonl")}, "cache_dir": str(folder)}
    common = {"task": "it", "dataset_path": "json", "dataset_kwargs": files, "test_split": "test"}
    task = common | {"doc_to_text": "question", "doc_to_target": "answer"} | task
    manager = TaskManager(include_defaults=False)
    return simple_evaluate(client, arguments, [task], bootstrap_iters=0, task_manager=manager, **options)[
        "samples"
    ]["it"]


def test_lm_evaluation_harness_generates_through_it(served, expected, tmp_path):
    rows = [{"question": QUESTION, "answer": answer} for answer in (expected, "something else")]
    task = {
        "generation_kwargs": {"until": ["</s>"], "max_gen_toks": 8, "do_sample": False},
        "metric_list": [{"metric": "exact_match"}],
    }
    arguments = {"model": "traced@1", "base_url": f"{served.url}/v1/chat/completions"}
    samples = harness_samples(
        "local-chat-completions", arguments, task, rows, tmp_path, apply_chat_template=True
    )
    assert [sample["exact_match"] for sample in samples] == [1, 0]


def test_lm_evaluation_harness_scores_through_it(served, tiny_run, tiny_folder, tmp_path):
    task = {"output_type": "loglikelihood", "metric_list": [{"metric": "acc"}]}
    arguments = {
        "model": "traced@1",
        "base_url": f"{served.url}/v1/completions",
        "tokenizer": str(tiny_folder),
    }
    rows = [{"question": QUESTION, "answer": " You should"}]
    (sample,) = harness_samples("local-completions", arguments, task, rows, tmp_path)
    context, ids = (parts.tokenizer().encode(QUESTION + answer) for answer in ("", " You should"))
    wanted = steered_log_probs(tiny_run, ids, 0)[len(context) - 1 :].sum()
    assert sample["filtered_resps"][0][0] == pytest.approx(float(wanted), abs=1e-3)
