title: "SpecEdit, Table 4: the scale α"
facts:
  counterfact: {small: 500, paper: 2000}
settings: {method: specedit}
rows:
  α = 2: {fusion.alpha: 2}
  α = 3: {fusion.alpha: 3}
  α = 4: {fusion.alpha: 4}
