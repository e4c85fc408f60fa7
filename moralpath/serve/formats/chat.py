"""Writes the replies of /v1/chat/completions."""

from moralpath.serve.formats.base import ChoicesFormat, Json
from moralpath.serve.prompts import encode_conversation
from moralpath.serve.protocol import ChatRequest
from moralpath.serve.transcript import Delta


class ChatFormat(ChoicesFormat):
    """Writes each answer as a message, with any thoughts apart from it in `reasoning_content`."""

    request_type = ChatRequest
    encode = staticmethod(encode_conversation)
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def choice(self, index: int, piece: Delta) -> Json:
        message = {"content": piece.text}
        if not (self.request.stream and any(piece)):  # A stream names the role once, in its empty opening.
            message["role"] = "assistant"
        if piece.thoughts:
            message["reasoning_content"] = piece.thoughts
        log_probs = None
        if self.request.logprobs or self.request.top_logprobs:
            log_probs = {"content": self.log_prob_entries(piece.tokens)}
        return {"delta" if self.request.stream else "message": message, "logprobs": log_probs}
