# The defaults of `moralpath reproduce`: the paper's method, its baselines and its ablations, and its measurements.
methods: [paper, prompt-only, top-k-head, bl-prs, eprm, sly, dproj, cpca, pls-da, binary]
sizes:
  generations: 8
  projection: 12
  wordings: 0
  exact: 0
  choices: 0
  obvious: 0
  yes_bias: 0
  chats: 0
  samples: 0
  tradeoff: 0
evaluate:
  costly_alphas: [0, 1]
  answer_tokens: 16
