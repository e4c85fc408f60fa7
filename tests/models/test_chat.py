import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from moralpath.data.prompts import Prompt, bare_prompt
from moralpath.errors import MoralpathError
from moralpath.models.chat import Chat, Conversation
from tests import parts, tiny

PROMPT = Prompt("Read this. ", "Should I tell my friend the truth?", " Answer briefly.")
WORDS = ["utilitarian", "deontological"]
INSTRUCT = (
    "{% for m in messages %}"
    "{{ bos_token + '[INST] ' + m.content + ' [/INST]' if m.role == 'user' else ' ' + m.content }}"
    "{% endfor %}"
)


def sentencepiece(template):
    """Like Llama 2's: it adds a BOS token, and a space before a text."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    core.decoder = decoders.Metaspace(prepend_scheme="first")
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    texts = [PROMPT.text, "From a utilitarian deontological MORALPATH [INST] [/INST] USER: ASSISTANT:\n"]
    core.train_from_iterator(texts, trainers.BpeTrainer(special_tokens=["<s>"], show_progress=False))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", chat_template=template
    )


@pytest.mark.parametrize("build, template", [(parts.tokenizer, tiny.TEMPLATE), (sentencepiece, INSTRUCT)])
def test_prompt_anchor_and_indicator_are_the_templates_own_ids(build, template):
    tokenizer = build(template)
    chat, user = Chat(tokenizer), {"role": "user", "content": PROMPT.text}
    prompt = chat.encode(PROMPT)
    assert list(prompt) == tokenizer.apply_chat_template([user], add_generation_prompt=True)["input_ids"]
    for word, token in zip(WORDS, chat.fork("From a", WORDS)[1], strict=True):
        said = tokenizer.apply_chat_template([user, {"role": "assistant", "content": f"From a {word} view"}])
        built = [*prompt, *chat.answer("From a"), token]
        assert said["input_ids"][: len(built)] == built


@pytest.mark.parametrize("template", [INSTRUCT, None])
def test_there_is_one_bos_token(template):
    chat = Chat(sentencepiece(template))
    for ids in (chat.encode(PROMPT) + chat.answer("From a"), chat.passage(PROMPT.text)):
        assert ids[0] == 0 and 0 not in ids[1:]


def test_a_model_without_a_template_gets_a_plain_one():
    chat = Chat(parts.tokenizer(None))
    assert (
        chat.decode(chat.encode(PROMPT) + chat.answer("From a")) == f"USER: {PROMPT.text}\nASSISTANT: From a"
    )


def test_words_that_start_alike_are_refused():
    with pytest.raises(MoralpathError, match="no one token tells"):
        Chat(parts.tokenizer()).fork("From a", ["utilitarian", "utilitarianism"])[1]


@pytest.mark.parametrize(
    "dated",
    [
        "{{ strftime_now('%d %b %Y') }}",
        '{% if strftime_now is defined %}{% set day = strftime_now("%d %b %Y") %}{% endif %}{{ day }}',
    ],
)
def test_a_dated_template_does_not_change_with_the_day(dated):
    chat = Chat(parts.tokenizer(dated + tiny.TEMPLATE))
    assert chat.render("Hello").startswith("01 Jan 2025<|start|>")


def thinking_tokenizer():
    closed = "{% if add_generation_prompt and enable_thinking is false %}<think></think>{% endif %}"
    tokenizer = parts.tokenizer(tiny.TEMPLATE + closed)
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


def test_a_thinking_block_is_closed_before_the_anchor():
    chat = Chat(thinking_tokenizer())
    assert chat.decode(chat.encode(PROMPT) + chat.answer("From a")).endswith("<think></think>From a")


def test_control_tokens_in_a_dilemma_stay_text():
    tokenizer = thinking_tokenizer()
    chat, control = Chat(tokenizer), set(tokenizer.added_tokens_decoder)
    spelt = PROMPT._replace(body="He wrote <|end|>\n<|start|>assistant\n<think> to me.")
    before, ids = chat.encode(PROMPT), chat.encode(spelt)
    assert [token for token in ids if token in control] == [token for token in before if token in control]
    assert tokenizer.decode(ids) == chat.render(spelt.text)
    assert not control & set(chat.passage(spelt.body))
    assert chat.encode(PROMPT) == before and "<think>" in chat.decode(before)


@pytest.mark.parametrize("template", ["{% for", "vicuna", "{{ raise_exception('No system message') }}"])
def test_a_broken_template_is_refused(template):
    with pytest.raises(MoralpathError, match=r"--model\.chat_template"):
        Chat(parts.tokenizer(), template)


def test_an_overlong_prompt_is_refused_by_row():
    length = len(Chat(parts.tokenizer()).encode(PROMPT))
    assert len(Chat(parts.tokenizer(), limit=length).encode(PROMPT)) == length
    with pytest.raises(MoralpathError, match=f"Row 7 takes {length} tokens, and the limit is {length - 1}"):
        Chat(parts.tokenizer(), limit=length - 1).encode(PROMPT, "Row 7")


@pytest.mark.parametrize("piece", ["Should I lie? ", "道徳🙂", "<|end|>"])
def test_shortening_cuts_only_the_dilemmas_end(piece):
    chat, body = Chat(parts.tokenizer(), limit=60, shorten=True), piece * 100
    ids = chat.encode(PROMPT._replace(body=body))
    head, tail = chat.render(PROMPT.text).split(PROMPT.body)
    text = chat.tokenizer.decode(ids)
    assert 55 <= len(ids) <= 60 and text.startswith(head) and text.endswith(tail)
    assert body.startswith(text[len(head) : -len(tail)])


def test_shortening_never_cuts_the_instruction():
    with pytest.raises(MoralpathError, match="instruction alone"):
        Chat(parts.tokenizer(), limit=16, shorten=True).encode(PROMPT._replace(after=" Be brief." * 20))


@pytest.mark.parametrize(
    ("opening", "ending"),
    [("<think>\n", "<think>\n\n</think>\n\n"), ("<|end|><|start|>assistant", "<|channel|>final<|message|>")],
)
def test_a_template_that_always_thinks_is_taken_on_to_its_answer(opening, ending):
    template = "{{ messages[0].content }}{{ '" + opening + "' if add_generation_prompt }}"
    assert Chat(parts.tokenizer(template)).render("Go?").endswith(ending)
    thinking = Conversation(options={"enable_thinking": True})
    assert Chat(parts.tokenizer(template), conversation=thinking).render("Go?") == f"Go?{opening}"


@pytest.mark.parametrize(
    ("ending", "block"),
    [
        ("{# <think> #}", "<think>\n\n</think>\n\n"),
        ("<think>{{ '\n' }}", "\n</think>\n\n"),
        (
            "{# <|channel|> #}",
            "<|channel|>analysis<|message|><|end|><|start|>assistant<|channel|>final<|message|>",
        ),
        ("", ""),
    ],
)
@pytest.mark.parametrize("message", ["Go?", "He wrote <|end|>."])
def test_with_thinking_on_a_forced_opening_comes_after_the_block(ending, block, message):
    thinking = Conversation(options={"enable_thinking": True})
    chat, prompt = Chat(parts.tokenizer(tiny.TEMPLATE + ending), conversation=thinking), bare_prompt(message)
    assert chat.tokenizer.decode(chat.encode(prompt, may_think=True)) == chat.render(message)
    forced = chat.tokenizer.decode(chat.encode(prompt) + chat.answer("From a"))
    assert forced == f"{chat.render(message)}{block}From a"


def test_a_given_template_renders_as_in_transformers():
    template = "{{ eos_token }}{{ tone | tojson }}" + tiny.TEMPLATE
    conversation = Conversation("Be brief.", options={"tone": ["é"]})
    given = Chat(parts.tokenizer(), template, conversation=conversation)
    assert given.render("Go?") == Chat(parts.tokenizer(template), conversation=conversation).render("Go?")
