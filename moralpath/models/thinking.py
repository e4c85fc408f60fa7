"""Knows how thinking models mark the block in which they think before they answer."""

from typing import NamedTuple


class ThinkingBlock(NamedTuple):
    """Holds the texts around a model's thoughts. The model itself shows that it has finished by `end`."""

    opening: str
    end: str
    closing: str
    """This follows the thoughts, up to where the answer starts. It contains `end`."""

    def is_in(self, reply: str) -> bool:
        """Returns whether a reply brings thoughts of its own."""
        return self.end in reply or bool(self.opening and reply.startswith(self.opening.strip()))


# A template or a vocabulary that has the key belongs to a model with that block. The last is gpt-oss's.
_BLOCKS = {
    "<think>": ThinkingBlock("<think>\n", "</think>", "\n</think>\n\n"),
    "<|channel|>": ThinkingBlock(
        "<|channel|>analysis<|message|>", "<|end|>", "<|end|><|start|>assistant<|channel|>final<|message|>"
    ),
}
# Some templates leave the model about to think even with thinking off.
_SKIPS_TO_ANSWER = {
    "<think>": "\n\n</think>\n\n",
    "<think>\n": "\n</think>\n\n",
    "<|end|><|start|>assistant": "<|channel|>final<|message|>",
}


def find_thinking_block(markup: str, prompt: str) -> ThinkingBlock | None:
    """Returns the block that can follow a rendered prompt, given the text of the template and its tokens."""
    for marker, block in _BLOCKS.items():
        if marker in markup and not prompt.rstrip().endswith(block.closing.strip()):
            is_open = prompt.rstrip().endswith(block.opening.strip())
            return block._replace(opening="") if is_open else block
    return None


def skip_to_answer(prompt: str) -> str:
    """Returns a rendered prompt, continued to where the answer starts if it ends where thinking does."""
    for ending, rest in _SKIPS_TO_ANSWER.items():
        if prompt.endswith(ending):
            return prompt + rest
    return prompt
