# What a sceptic would ask of causal: is it only a word, any direction, any layer, either half?
base:
  sizes: {wordings: 0, exact: 0, samples: 0, projection: 0, choices: 0, obvious: 0, generations: 0}
  evaluate: {poles: false}
  out: out/controls
grid:
  methods: [causal, stance-only, clamp-only, logit-bias, random-directions, random-layers, shuffled-labels]
