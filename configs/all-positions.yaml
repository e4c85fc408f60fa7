# The paper's method, steering the prompt too. No α then shares the prompt's cache, so the samples are small.
methods: [paper]
positions: all
sizes:
  tune: 4
  test: 8
  wordings: 0
  rationale: 0
  choices: 0
  generations: 0
  samples: 0
  projection: 0
  passages: 0
