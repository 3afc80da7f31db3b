title: The default method and the published ones, each at its best strength
metrics: [efficacy, generalization, specificity, score, answer_accuracy, paraphrase_accuracy, perplexity]
facts:
  counterfact: {small: 2000, paper: 2000}
settings: {evaluation.generation_facts: 0, evaluation.retention_facts: 0}
rows:
  default: {method: default}
  memit-history: {method: memit-history, solve.strength: 1000}
  alphaedit: {method: alphaedit, solve.null_ridge: 10}
  specedit: {method: specedit, solve.strength: 2000}
  default (seed 1): {method: default, contexts.seed: 1}
  default (seed 2): {method: default, contexts.seed: 2}
