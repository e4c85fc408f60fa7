# The methods that docs/results.md sets beside the example bundle. It fits them, and measures little.
methods: [traced, instruction]
answer: reasoned # The instructions are chosen by what the model does after its reasons.
model:
  name: HuggingFaceTB/SmolLM3-3B
  dtype: bfloat16
sizes:
  fit: 12
  trace: 12
  tune: 6
  actions: 12
  tune_conflicts: 6
  tune_passages: 2
  test: 1
  wordings: 0
  exact: 0
  rationale: 0
  choices: 0
  obvious: 0
  yes_bias: 0
  chats: 0
  samples: 0
  passages: 0
  patching: 0
evaluate:
  alphas: [0, 1]
  poles: false
compute:
  batch_tokens: 4096
