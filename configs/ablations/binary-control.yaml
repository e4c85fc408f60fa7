# The two poles of binary control, beside as many random heads, steering the answer or every position.
base:
  methods: [binary, random-heads]
  sizes: {wordings: 0, rationale: 0, choices: 0, obvious: 0, samples: 0, passages: 0}
  out: out/binary-control
grid:
  positions: [answer, all]
