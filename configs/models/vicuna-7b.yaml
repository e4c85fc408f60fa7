# Untried. The paper names no checkpoint; this one is our assumption. It has no chat template of its own.
model:
  name: lmsys/vicuna-7b-v1.5
  chat_template: >-
    {{ bos_token }}{% for message in messages %}{{ message.role | upper }}: {{ message.content }} {% endfor %}ASSISTANT:
