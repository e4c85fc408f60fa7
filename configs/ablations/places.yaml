# Does the place matter, and each half of the edit? All are scaled up to the same KL budget.
base:
  sizes: {wordings: 0, exact: 0, samples: 0, choices: 0, obvious: 0, patching: 0, chats: 0, test: 8}
  evaluate: {poles: false, costly_alphas: [0, 1]}
  out: out/places
grid:
  methods: [traced, traced-random-heads, causal, last-layer-only, clamp-only]
