# Untried. The paper names no checkpoint; this one is our assumption.
model:
  name: 01-ai/Yi-1.5-6B-Chat
