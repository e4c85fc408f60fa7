# The paper's binary control, and CSP and DLC after it, with the heads and units that tracing finds.
base:
  methods: [binary, paper, binary-traced, paper-traced]
  sizes: {wordings: 0, samples: 0, projection: 0, choices: 0, obvious: 0, generations: 0, patching: 0, tradeoff: 0, chats: 0, yes_bias: 0}
  evaluate: {poles: false, costly_alphas: [0, 1]}
  out: out/traced-paper
grid:
  trace.head_share: [0.05, 0.25]
