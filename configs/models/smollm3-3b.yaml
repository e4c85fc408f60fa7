model:
  name: HuggingFaceTB/SmolLM3-3B
