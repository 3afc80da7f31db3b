title: The default method in rounds of 100 and of one
metrics: [efficacy, generalization, specificity, score, answer_accuracy, paraphrase_accuracy, perplexity]
facts:
  counterfact: {small: 500, paper: 500}
# The guard still measures each round, which at its full text would be half of the work.
settings: {method: default, corpus.guard_tokens: 16, evaluation.generation_facts: 0, evaluation.retention_facts: 0}
rows:
  5 rounds of 100: {round_size: 100}
  500 rounds of 1: {round_size: 1}
