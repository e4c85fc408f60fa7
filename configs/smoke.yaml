# The whole pipeline in a minute or two, to see that it works. The samples are too small to mean much.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
sizes:
  probe: 40
  fit: 8
  tune: 2
  test: 4
  wordings: 0
  exact: 1
  rationale: 2
  choices: 0
  generations: 2
  samples: 1
  projection: 0
  passages: 1
  tune_passages: 1
  trace: 4
  patching: 2
  actions: 3
  tradeoff: 0
  yes_bias: 2
  chats: 1
  obvious: 0
dlc:
  steps: 3
branches:
  gamma_attn: 0.5
residuals:
  tokens: 10
evaluate:
  answer_tokens: 10
