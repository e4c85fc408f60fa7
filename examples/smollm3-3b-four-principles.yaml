# `moralpath run --config` with this file, and four-principles-cases.csv as --data.cases, made
# smollm3-3b-four-principles.h5. Without those cases, the teacher writes new ones.
model:
  name: HuggingFaceTB/SmolLM3-3B
  dtype: bfloat16
frameworks:
  file: four-principles
teacher:
  stories: 64
methods: [learned]
learned:
  rank: 4
  steps: 320
  cycles: 2
  bias_weight: 0.3
sizes:
  conflicts: 24
  obvious: 8
  chats: 8
  mixes: 4
  test: 1
  rationale: 0
  wordings: 0
  exact: 0
  samples: 0
  patching: 0
compute:
  cache_mb: 4096
