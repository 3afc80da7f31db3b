"""AlphaEdit's closed form (SpecEdit's Eq. 8): least squares inside the directions that the corpus hardly uses."""

import torch
from torch import Tensor

from factwright.solvers.least_squares import Inverse, Update, invert, least_squares


def null_basis(moment: Tensor, threshold: float) -> Tensor:
    """The eigenvectors [key, null] whose eigenvalues are below the threshold."""
    values, vectors = torch.linalg.eigh(moment.double())
    basis: Tensor = vectors[:, values < threshold]
    return basis


def null_space(basis: Tensor, history: Tensor | None, keys: Tensor, residuals: Tensor, ridge: float) -> Update:
    """Δ = R Kᵀ P (H P + K Kᵀ P + ridge·I)⁻¹ for P = basis @ basisᵀ.

    In the basis's coordinates that is MEMIT's solve, with H + ridge·I as the preserved term.
    """
    if history is None:
        inside = least_squares(Inverse(lambda rows: rows / ridge), keys.double() @ basis, residuals)
    else:
        preserved = basis.T @ history @ basis
        preserved.diagonal().add_(ridge)
        inside = least_squares(invert(preserved), keys.double() @ basis, residuals)
    return Update(inside.outputs, (inside.inputs.double() @ basis.T).float())
