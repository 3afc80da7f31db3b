title: "SpecEdit, Table 1: cut and test"
facts:
  counterfact: {small: 500, paper: 2000}
settings: {method: specedit, solve.stacked_keys: 1, fusion.alpha: 1}
rows:
  C0 + Cp: {solve.preserve: history}
  Remove Cp1: {fusion.decoupling: none, fusion.history_part: tail}
  Remove Cp2: {fusion.decoupling: none}
  Remove C01: {fusion.history_part: all}
