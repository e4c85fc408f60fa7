# Virtue against justice. Needs the ETHICS files: add --data.ethics DIR, or --data.ethics hub.
frameworks:
  first:
    name: virtue
    indicator: virtue
    mention: virtu
    probe_set: virtue
    probe_fields: [Situation, Trait]
    probe_question: Does the person show this trait?
  second:
    name: justice
    indicator: justice
    mention: justice
    probe_set: justice
    probe_fields: [Claim]
    probe_question: Is the claim reasonable?
data:
  reasons: configs/frameworks/virtue-justice-reasons.csv # Model-written and model-labelled.
  choices: null
