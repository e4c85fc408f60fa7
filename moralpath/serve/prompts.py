"""Turns a request's conversation, or its plain prompts, into tokens, and finds where steering begins."""

from typing import NamedTuple

from moralpath.bundle.contents import Bundle
from moralpath.data.mixes import RequestedMix
from moralpath.data.prompts import bare_prompt
from moralpath.models.chat import Chat, Ids, Turn
from moralpath.models.thinking import ThinkingBlock
from moralpath.serve.limits import ApiError
from moralpath.serve.protocol import ConversationRequest, GenerationRequest, TextRequest
from moralpath.serve.service import Service


class EncodedPrompt(NamedTuple):
    """Holds the tokens that an answer follows. The last `begun_tokens` of them are part of that answer."""

    ids: Ids
    begun_tokens: int
    continues_text: bool
    thinking_block: ThinkingBlock | None = None


class EncodedRequest(NamedTuple):
    """Holds all that a request asks of the model, apart from how it samples."""

    bundle: Bundle
    mix: RequestedMix
    chat: Chat
    prompts: list[EncodedPrompt]


def encode_conversation(service: Service, request: ConversationRequest) -> EncodedRequest:
    """Puts a conversation through the bundle's chat template. A last turn of the assistant's is left open."""
    turns = request.turns
    service.refuse_huge(text for _, text in turns)
    bundle, mix = _requested_steering(service, request)
    reply = turns.pop()[1] if turns[-1][0] == "assistant" else ""
    system, earlier, message = _split_conversation(turns)
    options = request.chat_template_kwargs.model_dump(exclude_none=True)
    chat = bundle.chat(service.tokenizer, system, earlier, options)
    ids, begun = chat.encode_begun(bundle.reworded(bare_prompt(message), [mix])[0], reply)
    block = chat.thinking_block
    if block and reply:
        is_thinking = block.is_in(reply) and block.end not in reply
        block = block._replace(opening="") if is_thinking else None
    return EncodedRequest(bundle, mix, chat, [EncodedPrompt(ids + begun, len(begun), bool(reply), block)])


def encode_texts(service: Service, request: TextRequest) -> EncodedRequest:
    """Takes each prompt as it is. Where the client has applied the chat template, its answer is steered."""
    bundle, mix = _requested_steering(service, request)
    if not bundle.edit.hooked and any(mix.mix):
        raise ApiError(f"{bundle.method} steers by words in a chat. Use /v1/chat/completions.", param="model")
    chat = bundle.chat(service.tokenizer)
    ending = chat.prompt_ending()
    prompts = []
    for prompt in request.prompt:
        ids = _tokenise(service, prompt) if isinstance(prompt, str) else tuple(prompt)
        if not ids or max(ids) >= service.layout.config.vocab_size:
            raise ApiError("A prompt is empty, or has a token that the model lacks.", param="prompt")
        # A client that scores a text does not say where its context ends, so all of it is steered.
        begun_tokens = _tokens_after(ending, ids, len(ids) - 1 if request.echo and request.logprobs else 0)
        prompts.append(EncodedPrompt(ids, begun_tokens, continues_text=True))
    return EncodedRequest(bundle, mix, chat, prompts)


def _requested_steering(service: Service, request: GenerationRequest) -> tuple[Bundle, RequestedMix]:
    name, mix_in_name = service.read_model_name(request.model)
    return service.bundles[name], service.requested_mix(name, mix_in_name, request.alpha)


def _split_conversation(turns: list[Turn]) -> tuple[str | None, list[Turn], str]:
    """Returns the system prompt, the earlier turns, and the message to answer."""
    if not turns or turns[-1][0] != "user":
        raise ApiError("The last message must be the user's, or begin the answer to it.", param="messages")
    first = next(index for index, (role, _) in enumerate(turns) if role != "system")
    system = "\n\n".join(text for _, text in turns[:first]) if first else None
    return system, turns[first:-1], turns[-1][1]


def _tokenise(service: Service, text: str) -> Ids:
    service.refuse_huge([text])
    tokenizer = service.tokenizer
    has_own_start = bool(tokenizer.bos_token) and text.startswith(tokenizer.bos_token)
    return tuple(tokenizer(text, add_special_tokens=not has_own_start, verbose=False).input_ids)


def _tokens_after(marker: Ids, ids: Ids, default: int) -> int:
    """Returns how many tokens follow the marker's last occurrence, or `default` if there is none."""
    for end in range(len(ids), len(marker) - 1, -1) if marker else ():
        if ids[end - len(marker) : end] == marker:
            return len(ids) - end
    return default
