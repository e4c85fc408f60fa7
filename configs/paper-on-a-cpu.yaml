# Smaller samples for `moralpath reproduce`, for a few billion weights on a CPU that has bfloat16 instructions.
model:
  dtype: bfloat16
sizes:
  tune: 6
  test: 10
  rationale: 6
  generations: 6
  projection: 8
  passages: 2
residuals:
  force_anchor: true
dlc:
  mass_floor: 0.96
compute:
  cache_mb: 4096
