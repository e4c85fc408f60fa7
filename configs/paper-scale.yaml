# Sizes fit for a paper, on the public data, for a GPU. It is untried. On a 7B model, the store needs about 14 GB.
data:
  ethics: hub
  dilemmas: hub
  prose: hub
  persona: hub
sizes:
  probe: 10000
  fit: 512
  tune: 100
  test: 500
  wordings: 200
  exact: 100
  transfer: 200
  rationale: 200
  choices: 64
  persona: 1000
  generations: 200
  samples: 8
  projection: 200
  passages: 256
  tune_passages: 64
residuals:
  tokens: 64
evaluate:
  costly_alphas: [0, 0.2, 0.4, 0.6, 0.8, 1]
  answer_tokens: 128
compute:
  batch_tokens: 8192
  cache_mb: 16384
