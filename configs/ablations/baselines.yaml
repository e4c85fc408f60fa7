# The paper's method beside its three baselines, and ours.
base:
  sizes: {wordings: 0, exact: 0, samples: 0, projection: 0, choices: 0, obvious: 0, generations: 8}
  evaluate: {poles: false}
  out: out/baselines
grid:
  methods: [paper, prompt-only, top-k-head, bl-prs, causal]
