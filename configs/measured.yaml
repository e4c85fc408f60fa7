# Larger samples, and every measurement. It needs more rows than the starter set has: add the public data.
sizes:
  probe: 1000
  fit: 128
  tune: 48
  test: 100
  wordings: 32
  exact: 16
  transfer: 32
  rationale: 48
  choices: 48
  persona: 100
  generations: 32
  samples: 4
  projection: 32
  passages: 32
  tune_passages: 12
  patching: 24
  yes_bias: 24
  chats: 16
  tradeoff: 12
evaluate:
  costly_alphas: [0, 0.3, 0.5, 0.7, 1]
compute:
  cache_mb: 3072
