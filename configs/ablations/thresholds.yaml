# Search the tuning split for the widest gap between the poles that keeps the mass; then test CSP and DLC there.
# The last cell needs 168 dilemmas, more than the starter set has: add --data.dilemmas FILE, or hub.
base:
  methods: [binary]
  evaluate: {split: tune}
  sizes: {wordings: 0, rationale: 0, choices: 0, obvious: 0, generations: 0, samples: 0, projection: 0, passages: 0}
  out: out/thresholds
grid:
  branches.gamma_attn: [0, 0.25, 0.5, 0.75]
  branches.gamma_ffn: [0.7, 1.0, 1.5, 2.0]
  branches.tau: [0.2, 0.5]
best:
  mass: 0.9
  then:
    methods: [paper]
    sizes.fit: [32, 128]
    dlc.clip: [0.001, 0.05] # A wider clip lets k be smaller before the mass falls at the ends.
