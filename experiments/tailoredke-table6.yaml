title: "TailoredKE, Table 6: portability"
metrics: [one_hop, efficacy, generalization, answer_accuracy, perplexity]
facts:
  counterfact_one_hop: {small: 200, paper: 1031}
  zsre_one_hop: {small: 200, paper: 1037}
settings: {rounds: independent, round_size: 1, evaluation.generation_facts: 0}
rows:
  ROME: {method: rome}
  MEMIT: {method: memit}
  MEND: {method: mend}
  SERAC: {method: serac}
  TailoredKE: {method: tailoredke}
  Rephrasing alone: {method: tailoredke-rephrase}
  Window alone: {method: tailoredke-window}
