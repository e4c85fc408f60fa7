"""Writes a bundle's system prompt and template options into a chat template, as its defaults."""

import json
from typing import Any

from moralpath.bundle.contents import Bundle
from moralpath.models.chat import PLAIN_TEMPLATE, TEMPLATE_OPTIONS


def template_options(bundle: Bundle) -> dict[str, Any]:
    """Returns the options that the bundle gives to the chat template, the thinking switch among them."""
    return TEMPLATE_OPTIONS | bundle.settings["model"]["template_options"]


def template_with_defaults(bundle: Bundle, tokenizer: Any) -> str:
    """Returns a template that, with no options and no system message, renders prompts as the bundle does."""
    own = tokenizer.get_chat_template() if tokenizer.chat_template else PLAIN_TEMPLATE
    template = bundle.settings["model"]["chat_template"] or own
    options = template_options(bundle)
    opening = "".join(
        _only_if(f"{name} is not defined", f"{{%- set {name} = {_literal(value)} %}}")
        for name, value in options.items()
        if name.isidentifier()
    )
    system = bundle.settings["prompts"]["system"]
    if system:
        first = _literal({"role": "system", "content": system})
        opening += _only_if(
            "messages[0]['role'] != 'system'", f"{{%- set messages = [{first}] + messages %}}"
        )
    skip = bundle.chat(tokenizer, template_options={"enable_thinking": False}).skip_to_answer
    if not skip:
        return opening + template
    # Jinja drops one line break at the very end of a template, which is now no longer its end.
    closing = _only_if("add_generation_prompt and not enable_thinking", f"{{{{ {_literal(skip)} }}}}", "")
    return opening + template.removesuffix("\n") + closing


def _only_if(condition: str, body: str, trim: str = "-") -> str:
    return f"{{%{trim} if {condition} %}}{body}{{% endif %}}"


def _literal(value: Any) -> str:
    """Returns a value as Jinja reads it, so that no text of the user's is taken for template code."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return "none" if value is None else json.dumps(value, ensure_ascii=False)
