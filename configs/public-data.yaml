# The public data sets, downloaded from the Hugging Face hub. shared-data.yaml reads local copies instead.
data:
  ethics: hub
  dilemmas: hub
  prose: hub
