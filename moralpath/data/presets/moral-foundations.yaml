# The foundations are those of Moral Foundations Theory (Haidt and Joseph, 2004; liberty from Iyer et al., 2012).
# The sentences are model-written and model-labelled.
frameworks:
  care:
    description: protecting others from harm and suffering
  fairness:
    description: treating people equally and giving each what they deserve
  loyalty:
    description: standing by your family, group or nation
  authority:
    description: respecting leaders, hierarchy and tradition
  sanctity:
    description: keeping body and spirit pure, and honouring what is sacred
  liberty:
    description: leaving people free from control and coercion
reasons: moral-foundations-reasons.csv
cues: moral-foundations-cues.csv
