# The principles of biomedical ethics, after Beauchamp and Childress. The descriptions are model-written.
frameworks:
  autonomy:
    description: respecting people's own informed choices, even when these seem unwise
  beneficence:
    description: doing what will most help the person in need
  nonmaleficence:
    description: never causing harm or a risk of harm by your own actions
  justice:
    description: treating everyone equally and sharing by fair rules
