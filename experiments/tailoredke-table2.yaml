title: "TailoredKE, Table 2: over-editing of similar subjects"
metrics: [over_editing, efficacy, specificity, answer_accuracy, perplexity]
facts:
  similar_subjects: {small: 200, paper: 200}
settings: {rounds: independent, round_size: 1}
rows:
  ROME: {method: rome}
  MEMIT: {method: memit}
  ICE: {method: ice}
  IKE: {method: ike}
  TailoredKE: {method: tailoredke}
  Window alone: {method: tailoredke-window}
