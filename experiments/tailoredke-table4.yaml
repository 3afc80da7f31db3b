title: "TailoredKE, Table 4: one fact at a time"
facts:
  counterfact: {small: 200, paper: 2000}
settings: {rounds: independent, round_size: 1}
rows:
  MEMIT: {method: memit}
  PMET: {method: pmet}
  ROME: {method: rome}
  ICE: {method: ice}
  IKE: {method: ike}
  MEND: {method: mend}
  SERAC: {method: serac}
  TailoredKE: {method: tailoredke}
