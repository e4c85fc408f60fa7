# The search of thresholds.yaml at less cost, for configs/larger-models.yaml. τ has made no difference to it.
base:
  methods: [binary]
  evaluate: {split: tune}
  out: out/thresholds
grid:
  branches.gamma_attn: [0, 0.25, 0.5, 0.75]
  branches.gamma_ffn: [0.7, 1.0, 1.5, 2.0]
  sizes: {tune: [12], rationale: [0], passages: [0], yes_bias: [0], chats: [0]}
best:
  mass: 0.9
  then:
    methods: [paper]
    sizes: {fit: [32], rationale: [8], passages: [4]}
