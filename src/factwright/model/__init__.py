"""Loading a model, finding its parts, and running some of them on packed tokens."""
