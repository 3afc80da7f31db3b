"""TailoredKE's other wordings of each fact: asked of a language model, checked, and kept as a table."""
