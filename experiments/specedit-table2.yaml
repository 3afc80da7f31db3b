title: "SpecEdit, Table 2: four editors, with and without it"
facts:
  counterfact: {small: 1000, paper: 2000}
  zsre: {small: 500, paper: 2000}
rows:
  MEMIT: {method: memit}
  MEMIT + SpecEdit: {method: specedit}
  PRUNE: {method: prune}
  PRUNE + SpecEdit: {method: specedit-prune}
  RECT: {method: rect}
  RECT + SpecEdit: {method: specedit-rect}
  AlphaEdit: {method: alphaedit}
  AlphaEdit + SpecEdit: {method: specedit-alphaedit}
