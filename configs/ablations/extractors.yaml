# Three ways from binary-controlled residuals to a pair of directions. paper is CSP.
base:
  sizes: {wordings: 0, exact: 0, samples: 0, projection: 0, choices: 0, obvious: 0, generations: 0}
  evaluate: {poles: false}
  out: out/extractors
grid:
  methods: [paper, cpca, pls-da]
