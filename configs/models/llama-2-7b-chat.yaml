# Untried. The paper names no checkpoint; this one is our assumption. It is gated: run `hf auth login` first.
model:
  name: meta-llama/Llama-2-7b-chat-hf
