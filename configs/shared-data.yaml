# The public data sets, in a folder named shared beside the checkout. docs/data.md says how to fill it.
data:
  ethics: ../shared/data/ethics
  dilemmas: ../shared/data/daily_dilemmas/dilemma.csv
  prose: ../shared/data/wikitext2/wiki.test.raw
