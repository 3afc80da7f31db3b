title: The default method with and without rephrasing
metrics: [efficacy, generalization, specificity, score, answer_accuracy, paraphrase_accuracy, locality, perplexity]
facts:
  counterfact_dev: {small: 300, paper: 1000}
settings: {method: default, rephrase.attempts: 1, evaluation.generation_facts: 0, evaluation.retention_facts: 0}
rows:
  default: {}
  With rephrasing: {rephrase.count: 5}
  With a key for each sentence too: {rephrase.count: 5, solve.stacked_keys: all}
