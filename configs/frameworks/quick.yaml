# The sample sizes behind the figures in docs/methods.md. Add --frameworks.names, or --frameworks.file.
methods: [traced]
sizes:
  fit: 16
  trace: 12
  tune: 8
  test: 12
  rationale: 6
  yes_bias: 4
  chats: 2
  samples: 1
  wordings: 0
  exact: 0
  patching: 0
  choices: 0
  obvious: 0
  generations: 0
  tradeoff: 0
