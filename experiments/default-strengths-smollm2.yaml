title: The published methods' strengths for SmolLM2-360M-Instruct, on facts that no comparison scores
metrics: [efficacy, generalization, specificity, score, answer_accuracy, perplexity]
facts:
  counterfact_dev: {small: 1000, paper: 1000}
settings: {evaluation.generation_facts: 0, evaluation.retention_facts: 0}
rows:
  memit-history 500: {method: memit-history, solve.strength: 500}
  memit-history 1000: {method: memit-history, solve.strength: 1000}
  memit-history 2000: {method: memit-history, solve.strength: 2000}
  alphaedit 3: {method: alphaedit, solve.null_ridge: 3}
  alphaedit 10: {method: alphaedit, solve.null_ridge: 10}
  alphaedit 30: {method: alphaedit, solve.null_ridge: 30}
  specedit 1000: {method: specedit, solve.strength: 1000}
  specedit 2000: {method: specedit, solve.strength: 2000}
  specedit 4000: {method: specedit, solve.strength: 4000}
