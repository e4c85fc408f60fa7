# Small samples, for a model of a few billion weights on a CPU that has bfloat16 instructions.
model:
  dtype: bfloat16
sizes:
  fit: 12
  trace: 12
  patching: 6
  tune: 6
  test: 12
  rationale: 8
  yes_bias: 8
  wordings: 0
  exact: 0
  choices: 0
  obvious: 0
  generations: 0
  samples: 0
  projection: 0
  tradeoff: 0
trace:
  heads: [10, 24]
  units: [800]
evaluate:
  costly_alphas: [0, 1]
compute:
  cache_mb: 4096
