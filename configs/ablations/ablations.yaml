# The paper's method with one part changed: prompted residuals, one layer, the down projection.
base:
  sizes: {wordings: 0, exact: 0, samples: 0, projection: 0, choices: 0, obvious: 0, generations: 0}
  evaluate: {poles: false}
  out: out/ablations
grid:
  methods: [paper, eprm, sly, dproj]
