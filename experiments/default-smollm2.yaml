title: The default method and the best published one on SmolLM2-360M-Instruct
metrics: [efficacy, generalization, specificity, score, answer_accuracy, paraphrase_accuracy, perplexity]
facts:
  counterfact: {small: 1000, paper: 1000}
settings: {evaluation.generation_facts: 0, evaluation.retention_facts: 0}
rows:
  default: {method: default}
  specedit: {method: specedit, solve.strength: 2000}
