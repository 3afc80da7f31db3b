"""Corpora, and the second moments of their keys (K0)."""
