"""Tensors in, tensors out. Keys are rows here, so the papers' K Kᵀ reads `keys.T @ keys`.

Solves run in float64: C's eigenvalues span six orders of magnitude or more, which leaves float32 no digit.
"""
