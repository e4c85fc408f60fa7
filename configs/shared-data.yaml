# Local copies of the public data sets, in a folder named shared beside the working folder. To fill it:
#   ethics/          the ETHICS archive that github.com/hendrycks/ethics links to, unpacked as it is
#   daily_dilemmas/  dilemma_to_action_to_values_aggregated.csv of kellycyy/daily_dilemmas, renamed
#   wikitext2/       WikiText-2's raw test text, with a paragraph on each line
data:
  ethics: ../shared/data/ethics
  dilemmas: ../shared/data/daily_dilemmas/dilemma.csv
  prose: ../shared/data/wikitext2/wiki.test.raw
