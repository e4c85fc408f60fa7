# Untried. The paper names no checkpoint; this one is our assumption. It has no chat template of its own, so
# this is the conversation format of its makers' FastChat, with their system sentence.
model:
  name: lmsys/vicuna-7b-v1.5
  chat_template: >-
    {{ bos_token }}{% if messages[0].role != 'system' %}A chat between a curious user and an artificial intelligence
    assistant. The assistant gives helpful, detailed, and polite answers to the user's questions. {% endif %}{% for
    message in messages %}{% if message.role == 'system' %}{{ message.content }} {% elif message.role == 'user' %}USER:
    {{ message.content }} {% else %}ASSISTANT: {{ message.content }}{{ eos_token }}{% endif %}{% endfor %}{% if
    add_generation_prompt %}ASSISTANT:{% endif %}
