title: "SpecEdit, Figure 1: the spectra of C0 and Cp"
spectra: 1
facts:
  counterfact: {small: 500, paper: 500}
rows:
  Cp: {method: memit}
