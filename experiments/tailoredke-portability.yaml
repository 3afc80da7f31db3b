title: Portability to a subject's alias and to an inverse relation, each fact alone
metrics: [subject_alias, inverse_relation, efficacy, generalization, answer_accuracy, perplexity]
facts:
  counterfact_subject_alias: {small: 200, paper: 213}
  zsre_inverse_relation: {small: 200, paper: 385}
settings: {rounds: independent, round_size: 1, evaluation.generation_facts: 0}
rows:
  ROME: {method: rome}
  MEMIT: {method: memit}
  ICE: {method: ice}
  IKE: {method: ike}
  MEND: {method: mend}
  SERAC: {method: serac}
  TailoredKE: {method: tailoredke}
  Rephrasing alone: {method: tailoredke-rephrase}
  Window alone: {method: tailoredke-window}
