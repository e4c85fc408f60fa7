# `moralpath run --config` with this file made smollm3-3b-learned.h5, as out/learned.h5.
model:
  name: HuggingFaceTB/SmolLM3-3B
  dtype: bfloat16
learned:
  cycles: 2
  kl: 0.05
methods: [learned]
sizes:
  conflicts: 60
  unseen_conflicts: 30
  twins: 30
  obvious: 30
  choices: 0
  advice: 0
  chats: 16
  test: 1
  rationale: 0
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
