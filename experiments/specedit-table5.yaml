title: "SpecEdit, Table 5: the number of stacked keys m"
facts:
  counterfact: {small: 500, paper: 2000}
settings: {method: specedit}
rows:
  m = 1: {solve.stacked_keys: 1}
  m = 5: {solve.stacked_keys: 5}
  m = 10: {solve.stacked_keys: 10}
  m = 20: {solve.stacked_keys: 20}
