title: The default method with one thing changed
metrics: [efficacy, generalization, specificity, score, answer_accuracy, paraphrase_accuracy, perplexity]
facts:
  counterfact_dev: {small: 1000, paper: 1000}
settings: {method: default, evaluation.generation_facts: 0, evaluation.retention_facts: 0}
rows:
  default: {}
  Without G: {targets.damping: 1000000}
  One shift, at the last layer: {targets.shifts: last}
  MEMIT's three layers: {layers: [2, 3, 4]}
  No topping up: {solve.gain: 1}
  No names in C: {solve.names: false}
  Other tokens free: {solve.other_tokens: free}
  One averaged key: {solve.stacked_keys: 1}
  With spectral fusion: {solve.preserve: fusion}
  With windows: {window: dynamic}
  memit-history on the same six layers: {method: memit-history, solve.strength: 1000, layers: [1, 2, 3, 4, 5, 6]}
