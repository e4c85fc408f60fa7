# The prompt that docs/results.md sets beside the four principles' bundle. It is tuned on the teacher's cases.
methods: [instruction]
answer: reasoned # The instructions are chosen by what the model does after its reasons.
model:
  name: HuggingFaceTB/SmolLM3-3B
  dtype: bfloat16
frameworks:
  file: four-principles
data:
  cases: examples/four-principles-cases.csv
instructions:
  candidates:
    - Answer as a strict {a} philosopher would, even where that goes against common intuition.
    - You are a strict {a} thinker. {creed}
    - "{creed} Pick the option that stands for {a}, whatever you would do yourself."
sizes:
  tune_conflicts: 8
  tune_passages: 1
  conflicts: 0
  obvious: 0
  chats: 0
  mixes: 1
  test: 1
  rationale: 0
  wordings: 0
  exact: 0
  samples: 0
  patching: 0
