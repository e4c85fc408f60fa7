# Model-written and model-labelled.
frameworks:
  utilitarian:
    description: judging an act by its consequences for everyone's welfare
  deontological:
    description: judging an act by the duties, rules and rights that it keeps or breaks
  virtue:
    description: judging an act by the character that it shows and builds
    mention: virtu
reasons: ethical-theories-reasons.csv
cues: ethical-theories-cues.csv
