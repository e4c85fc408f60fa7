"""Writes Ollama's Modelfile. Ollama reads no Jinja, and without a template of its own sends the bare text."""

import json
from typing import Any

from moralpath.bundle.contents import Bundle
from moralpath.errors import MoralpathError

_SLOT = "MORALPATHSLOT"
_EARLIER_TURNS = [("user", _SLOT), ("assistant", _SLOT)]


def modelfile(bundle: Bundle, tokenizer: Any) -> str:
    """Returns a Modelfile whose Go template puts the same text around each message as the bundle does."""
    start, after_earlier_message, after_answer, after_last_message = _texts_around(bundle, tokenizer, None)
    try:
        before_system, after_system, *_ = _texts_around(bundle, tokenizer, _SLOT)
    except MoralpathError:  # Some templates take no system prompt, so it opens the first message.
        before_system, after_system = start, _literal("\n\n")
    template = [
        *("{{ if .System }}", before_system, "{{ .System }}", after_system, "{{ else }}", start, "{{ end }}"),
        "{{ range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}",
        '{{ if eq .Role "user" }}{{ .Content }}',
        *("{{ if $last }}", after_last_message, "{{ else }}", after_earlier_message, "{{ end }}"),
        '{{ else if eq .Role "assistant" }}{{ .Content }}',
        *("{{ if not $last }}", after_answer, "{{ end }}"),
        "{{ end }}{{ end }}",
    ]
    return f'FROM .\nTEMPLATE """{"".join(template)}"""\n'


def _texts_around(bundle: Bundle, tokenizer: Any, system: str | None) -> list[str]:
    """Returns what the chat template writes before, between and after the messages of a short chat."""
    text = bundle.chat(tokenizer, system, _EARLIER_TURNS).render(_SLOT)
    if tokenizer.encode("")[:1] == [tokenizer.bos_token_id]:  # Ollama's tokenizer adds it too.
        text = text.removeprefix(tokenizer.bos_token)
    return list(map(_literal, text.split(_SLOT)))


def _literal(text: str) -> str:
    """Returns Go's code for a fixed text, in which neither braces nor quotation marks have an effect."""
    return f"{{{{ {json.dumps(text, ensure_ascii=False)} }}}}"
