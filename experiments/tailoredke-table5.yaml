title: "TailoredKE, Table 5: the number of rephrasings"
facts:
  zsre: {small: 200, paper: 2000}
settings: {rounds: independent, round_size: 1, rephrase.attempts: 10}
rows:
  ROME: {method: rome}
  MEMIT: {method: memit}
  5 rephrasings: {method: tailoredke-rephrase}
  10 rephrasings: {method: tailoredke-rephrase, rephrase.count: 10}
  20 rephrasings: {method: tailoredke-rephrase, rephrase.count: 20}
