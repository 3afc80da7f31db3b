title: The default method and the published ones on zsRE, with CounterFact's strengths
metrics: [efficacy, generalization, specificity, score, answer_accuracy, paraphrase_accuracy, perplexity]
facts:
  zsre: {small: 2000, paper: 2000}
settings: {evaluation.generation_facts: 0, evaluation.retention_facts: 0}
rows:
  default: {method: default}
  memit-history: {method: memit-history, solve.strength: 1000}
  alphaedit: {method: alphaedit, solve.null_ridge: 10}
  specedit: {method: specedit, solve.strength: 2000}
