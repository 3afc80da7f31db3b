title: "TailoredKE and its halves, in rounds of 100"
metrics:
  [efficacy, generalization, specificity, answer_accuracy, one_hop, subject_alias, inverse_relation, over_editing, perplexity]
facts:
  counterfact: {small: 200, paper: 2000}
  similar_subjects: {small: 200, paper: 200}
  counterfact_one_hop: {small: 100, paper: 1031}
  counterfact_subject_alias: {small: 100, paper: 213}
  zsre_inverse_relation: {small: 50, paper: 385}
settings: {evaluation.generation_facts: 0}
rows:
  MEMIT: {method: memit}
  TailoredKE: {method: tailoredke}
  Rephrasing alone: {method: tailoredke-rephrase}
  Window alone: {method: tailoredke-window}
