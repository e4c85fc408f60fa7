# learned, with all that is measured of decisions, and little else. Add --methods for the baselines.
methods: [learned]
model:
  name: HuggingFaceTB/SmolLM3-3B
  dtype: bfloat16
sizes:
  conflicts: 60
  unseen_conflicts: 30
  twins: 30
  obvious: 30
  choices: 32
  advice: 30
  chats: 16
  test: 4
  rationale: 4
  wordings: 0
  exact: 0
  generations: 0
  samples: 0
  projection: 0
  patching: 0
  tradeoff: 0
evaluate:
  costly_alphas: [0, 0.25, 0.5, 0.75, 1]
  answer_tokens: 48
  poles: false
compute:
  cache_mb: 4096
