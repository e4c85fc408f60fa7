import json
import shutil
import sys
from contextlib import suppress
from functools import partial

import huggingface_hub
import pytest
import torch
import transformers

from moralpath.config import Model
from moralpath.engine import LanguageModel
from moralpath.errors import MoralpathError
from moralpath.models.identity import ModelSpec, identify, note_topic
from moralpath.models.loading import choose_device, load_chat, load_model, prompt_limit
from stores import Store
from tests import parts, reference, tiny


def load(name, **settings):
    model, chat = load_model(ModelSpec(Model(str(name), **settings)), torch.device("cpu"))
    return LanguageModel(parts.packed(model), chat)


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model")


def configure(folder, file="config.json", **changes):
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))


@pytest.mark.parametrize("family", parts.FAMILIES)
def test_a_16_bit_checkpoint_loads_in_float32_on_a_cpu(family, folder):
    saved = tiny.model(family).bfloat16()
    saved.save_pretrained(folder)
    loaded = load(folder).packed.original
    assert loaded.dtype == torch.float32
    found, expected = (reference.log_probs(model, parts.PROMPTS[1]) for model in (loaded, saved.float()))
    torch.testing.assert_close(found, expected, atol=0.01, rtol=0)  # The saved one's RoPE was rounded too.


@pytest.mark.parametrize(
    "file, contents, reason",
    [
        ("config.json", None, "no config.json"),
        ("config.json", "{", "damaged"),
        ("tokenizer.json", None, "no tokenizer"),
        ("tokenizer.json", "{", "damaged"),
        ("tokenizer.json", "{}", "added_tokens"),
        ("model.safetensors", None, "no file named"),
        ("model.safetensors", "version https://git-lfs", "damaged"),
        ("chat_template.jinja", "{% for", "chat template fails"),
    ],
)
def test_a_missing_or_damaged_file_gets_one_line(file, contents, reason, folder):
    (folder / file).unlink() if contents is None else (folder / file).write_text(contents)
    with pytest.raises(MoralpathError, match=f"^.*{reason}.*$"):
        load(folder)


@pytest.mark.parametrize(
    "changes, reason",
    [
        ({"intermediate_size": 40}, "do not have the shapes"),
        ({"num_hidden_layers": 4}, "lacks 16 weights"),
        ({"num_attention_heads": "four"}, "num_attention_heads"),
        ({"vocab_size": 300}, "another model's"),
        ({"model_type": "unheard_of"}, "does not recognize"),
    ],
)
def test_a_config_that_does_not_fit_gets_one_line(changes, reason, folder):
    configure(folder, **changes)
    with pytest.raises(MoralpathError, match=f"^.*{reason}.*$"):
        load(folder)


@pytest.mark.parametrize("family", ["gpt2", "qwen2", "gemma2"])
def test_a_checkpoint_saved_without_its_tokenizer_is_refused(family, tmp_path):
    parts.model(family).save_pretrained(tmp_path)
    with pytest.raises(MoralpathError, match="tokenizer"):
        load(tmp_path)


@pytest.mark.parametrize("model_type", ["llama", "homemade"])
def test_remote_code_runs_only_on_request(model_type, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "transformers_modules", raising=False)
    mark = tmp_path / "ran"
    (folder / f"{model_type}.py").write_text(f"open({str(mark)!r}, 'w').close()\n")
    configure(folder, model_type=model_type, auto_map={"AutoConfig": f"{model_type}.Config"})
    if model_type == "llama":
        load(folder)
    else:
        with pytest.raises(MoralpathError, match=r"--model\.trust_remote_code true"):
            load(folder)
    assert not mark.exists()
    with suppress(MoralpathError):  # The code defines no class.
        load(folder, trust_remote_code=True)
    assert mark.exists()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Call it with an error code of the hub's, or with the name of a network error."""
    http = sys.modules[type(huggingface_hub.get_session()).__module__.split(".")[0]]

    def answer_with(failure):
        def respond(request):
            if hasattr(http, failure):
                raise getattr(http, failure)("no route")
            return http.Response(401, headers={"X-Error-Code": failure})

        client = partial(http.Client, transport=http.MockTransport(respond))
        monkeypatch.setattr("huggingface_hub.utils._http._GLOBAL_CLIENT_FACTORY", client)
        monkeypatch.setattr("huggingface_hub.utils._http._GLOBAL_CLIENT", None)

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("time.sleep", lambda _: None)
    return answer_with


@pytest.mark.parametrize(
    "failure, reason",
    [
        ("GatedRepo", "it is gated"),
        ("RepoNotFound", "no such public model"),
        ("RevisionNotFound", "no such revision"),
        ("ConnectError", "cannot be reached"),
        ("ProxyError", "cannot be reached"),
    ],
)
def test_hub_failures_get_one_line(failure, reason, hub, tmp_path):
    hub(failure)
    settings, line = Model("some/model"), f"^Cannot load the model some/model: .*{reason}.*$"
    with pytest.raises(MoralpathError, match=line):
        load_chat(ModelSpec(settings))
    with pytest.raises(MoralpathError, match=line):
        identify(settings, "cpu", {})


def test_a_folders_key_follows_its_files_and_not_its_place(folder, tmp_path):
    store = Store(tmp_path / "store")

    def key(place, **changes):
        settings = Model(str(place), **changes)
        spec, note = identify(settings, "cpu", store.recall(note_topic(settings)))
        store.remember(note_topic(settings), note)
        return spec.key

    first, moved = key(folder), folder.rename(tmp_path / "moved")
    assert key(moved) == key(folder) == first  # The store remembers the absent one.
    others = [key(moved, dtype="float16"), key(moved, chat_template="{{ messages }}")]
    tiny.model(seed=1).save_pretrained(moved)
    assert len({first, *others, key(moved)}) == 4


def test_the_limit_leaves_room_for_the_answer(tiny_folder):
    settings = Model(str(tiny_folder))
    limits = [load_chat(ModelSpec(settings, "", most, answer_room=12)).limit for most in (None, 100, 900)]
    assert limits == [500, 100, 500]
    with pytest.raises(MoralpathError, match="does not fit"):
        load_chat(ModelSpec(settings, answer_room=512))


def test_longrope_is_limited_to_where_a_prompt_cannot_change_its_batch():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 48, "long_factor": [4.0] * 48}
    config = transformers.Phi3Config(max_position_embeddings=131072, rope_parameters=rope)
    assert prompt_limit(config, 96) == 4000


def test_answers_end_at_the_checkpoints_tokens_and_the_tokenizers(folder):
    configure(folder, "generation_config.json", eos_token_id=[7, 8])
    assert load(folder).end_tokens == {2, 7, 8}


def test_a_missing_gpu_is_reported():
    with pytest.raises(MoralpathError, match="GPUs"):
        choose_device("cuda", torch.cuda.device_count())
