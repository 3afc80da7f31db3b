title: "SpecEdit, Figure 3: the second drop against the number of facts"
spectra: 3
facts:
  counterfact: {small: 900, paper: 1500}
rows:
  Averaged keys: {method: memit}
  Stacked keys: {method: specedit}
