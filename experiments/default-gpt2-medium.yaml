title: The default method and the best published one on gpt2-medium
metrics: [efficacy, generalization, specificity, score, answer_accuracy, paraphrase_accuracy, perplexity]
facts:
  counterfact: {small: 1000, paper: 1000}
settings: {evaluation.generation_facts: 0, evaluation.retention_facts: 0}
rows:
  default: {method: default}
  alphaedit: {method: alphaedit, solve.null_ridge: 30}
