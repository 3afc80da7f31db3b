title: The published methods' strengths for gpt2-medium, on facts that no comparison scores
metrics: [efficacy, generalization, specificity, score, answer_accuracy, perplexity]
facts:
  counterfact_dev: {small: 1000, paper: 1000}
settings: {evaluation.generation_facts: 0, evaluation.retention_facts: 0}
rows:
  memit-history 2000: {method: memit-history, solve.strength: 2000}
  memit-history 4000: {method: memit-history, solve.strength: 4000}
  memit-history 8000: {method: memit-history, solve.strength: 8000}
  alphaedit 10: {method: alphaedit, solve.null_ridge: 10}
  alphaedit 30: {method: alphaedit, solve.null_ridge: 30}
  alphaedit 100: {method: alphaedit, solve.null_ridge: 100}
  specedit 2000: {method: specedit, solve.strength: 2000}
  specedit 4000: {method: specedit, solve.strength: 4000}
  specedit 8000: {method: specedit, solve.strength: 8000}
