# GSM8K, TriviaQA and perplexity against α. Needs the extra [capabilities]. A path can stand in for each `hub`.
base:
  methods: [paper, causal]
  data: {gsm8k: hub, triviaqa: hub, prose: hub}
  sizes: {wordings: 0, exact: 0, rationale: 0, choices: 0, obvious: 0, generations: 0, samples: 0, projection: 0, passages: 32}
  evaluate: {poles: false}
  out: out/capabilities
