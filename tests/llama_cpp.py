"""The real llama-server, and a GGUF file for it from a transformers model with a byte-level tokenizer."""

import json
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

import gguf

_ARCHITECTURES = {"mistral": "llama"}


def convert(model, tokenizer, path):
    config, name = model.config, _ARCHITECTURES.get(model.config.model_type, model.config.model_type)
    writer = gguf.GGUFWriter(path, name)
    _describe(writer, config)
    _add_vocabulary(writer, tokenizer, config.vocab_size)
    (architecture,) = (key for key, value in gguf.MODEL_ARCH_NAMES.items() if value == name)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for key, values in model.state_dict().items():
        # These architectures of llama.cpp rotate neighbours, where transformers pairs a head's two halves.
        if name in ("llama", "smollm3") and ("q_proj" in key or "k_proj" in key):
            half = _head_width(config) // 2
            heads = range(0, len(values), 2 * half)
            values = values[
                [head + part + pair for head in heads for pair in range(half) for part in (0, half)]
            ]
        stored = values.half() if values.ndim == 2 and values.element_size() == 2 else values.float()
        writer.add_tensor(names.get_name(key, (".weight", ".bias")), stored.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _head_width(config):
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def _describe(writer, config):
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    for add in (writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count):
        add(_head_width(config))
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])


def _add_vocabulary(writer, tokenizer, size):
    tokens = [
        token or f"<unused {index}>"
        for index, token in enumerate(tokenizer.convert_ids_to_tokens(range(size)))
    ]
    kinds = [
        gguf.TokenType.CONTROL if index in tokenizer.added_tokens_decoder else 1 for index in range(size)
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([int(kind) for kind in kinds])
    writer.add_token_merges(
        [" ".join(pair) for pair in json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]]
    )
    writer.add_bos_token_id(tokenizer.eos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)


@contextmanager
def llama_server(model, *options, threads=1):
    """Yields a function that posts to one of its routes."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    exact = ["--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32", "--no-warmup"]
    command = [
        "llama-server",
        "--model",
        model,
        "--port",
        port,
        "--threads",
        threads,
        "--ctx-size",
        512,
        "--parallel",
        1,
    ]
    log = model.with_suffix(".log")
    with (
        log.open("w") as file,
        subprocess.Popen([*map(str, (*command, *exact, *options))], stdout=file, stderr=file) as server,
    ):
        try:
            while not _is_up(port):
                assert server.poll() is None, log.read_text()[-3000:]
                time.sleep(0.05)
            yield lambda route, body: _call(port, route, json.dumps(body).encode())
        finally:
            server.kill()


def _is_up(port):
    with suppress(OSError):
        return _call(port, "health")["status"] == "ok"


def _call(port, route, body=None):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/{route}", body) as response:
        return json.load(response)


def next_log_probs(post, ids, count=20, **options):
    """Returns the log-probabilities of the likeliest tokens after a prompt."""
    request = {"prompt": list(ids), "n_predict": 1, "n_probs": count, "temperature": 0, "cache_prompt": False}
    # llama-server reports nothing for a token that is half a character, so it is made to choose a letter.
    (step,) = post("completion", request | {"grammar": 'root ::= "a"'} | options)["completion_probabilities"]
    return {entry["id"]: entry["logprob"] for entry in step["top_logprobs"]}
