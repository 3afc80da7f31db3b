title: "SpecEdit, Table 3: ablation"
facts:
  counterfact: {small: 500, paper: 2000}
rows:
  Baseline: {method: memit}
  + Kp: {method: memit-history}
  + Kp + decoupling: {method: specedit, solve.stacked_keys: 1, fusion.alpha: 1}
  + Kp + compensation: {method: specedit, fusion.decoupling: none, fusion.history_part: all}
  + SpecEdit: {method: specedit}
