"""A look inside the model at one fact, as in TailoredKE's Table 1."""
