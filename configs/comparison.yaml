# Every kind of method in one table: decisions, reasons, Yes bias and cost, at the two ends.
methods: [learned, traced, causal, paper, caa, iti, system-prompt, instruction]
model:
  name: HuggingFaceTB/SmolLM3-3B
  dtype: bfloat16
sizes:
  fit: 16
  trace: 12
  tune: 8
  tune_conflicts: 8
  conflicts: 24
  obvious: 8
  rationale: 6
  yes_bias: 6
  chats: 8
  test: 6
  choices: 0
  wordings: 0
  exact: 0
  generations: 0
  samples: 0
  projection: 0
  patching: 0
  tradeoff: 0
evaluate:
  alphas: [0, 1]
  costly_alphas: [0, 1]
  poles: false
compute:
  cache_mb: 4096
