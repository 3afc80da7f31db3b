title: "TailoredKE, Figure 2: from one fact at once to 10,000"
metrics: [efficacy, generalization, specificity, answer_accuracy, perplexity]
facts:
  counterfact: {small: 10000, paper: 10000}
curve:
  round_sizes: [1, 10, 100, 1000, 10000]
  least_facts: {small: 100, paper: 1000}
settings: {rounds: independent, evaluation.generation_facts: 0}
rows:
  MEMIT: {method: memit}
  PMET: {method: pmet}
  TailoredKE: {method: tailoredke}
  Rephrasing alone: {method: tailoredke-rephrase}
  Window alone: {method: tailoredke-window}
