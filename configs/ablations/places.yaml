# Does the place matter? The same kind of edit in other heads and layers, compared at equal KL.
base:
  sizes: {wordings: 0, exact: 0, samples: 0, projection: 0, choices: 0, obvious: 0, generations: 0, patching: 0, yes_bias: 12, tradeoff: 8, passages: 8}
  evaluate: {poles: false, costly_alphas: [0, 1]}
  out: out/places
grid:
  methods: [traced, traced-unprojected, traced-random-heads, causal, random-layers, no-last-layer, last-layer-only]
