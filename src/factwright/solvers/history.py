"""H, the sum of K Kᵀ over the earlier rounds of one layer."""

import torch
from torch import Tensor


class History:
    """Holds the keys themselves while they are fewer than their width, and H from then on."""

    def __init__(self, width: int) -> None:
        self.facts = 0
        self._rows = torch.zeros(0, width, dtype=torch.float64)
        self._moment: Tensor | None = None

    def add(self, keys: Tensor) -> None:
        """`keys` is [facts, stacked, key]."""
        self.facts += len(keys)
        self._rows = torch.cat([self._rows.to(keys.device), keys.double().flatten(0, 1)])
        if self._moment is not None or len(self._rows) >= self._rows.shape[1]:
            self._moment, self._rows = self.moment(), self._rows.new_zeros(0, self._rows.shape[1])

    def moment(self) -> Tensor:
        """H as [key, key]."""
        rows = self._rows
        return rows.T @ rows if self._moment is None else self._moment.addmm(rows.T, rows)

    def leading(self, count: int) -> tuple[Tensor, Tensor]:
        """H's `count` largest eigenvalues, descending, and the eigenvectors [key, ≤ count] of those above 0.

        K Kᵀ and Kᵀ K share their non-zero eigenvalues, so the smaller of the two is decomposed.
        """
        rows = self._rows
        values, vectors = torch.linalg.eigh(rows @ rows.T if self._moment is None else self._moment)
        values, vectors = values.flip(0)[:count], vectors.flip(1)[:, :count]
        # Keys are float32, so directions this much weaker than the first are rounding, as between two
        # facts with the same subject.
        rank = int((values > 1e-10 * values[0]).sum())
        values, vectors = values[:rank], vectors[:, :rank]
        if self._moment is None:
            vectors = rows.T @ vectors / values.sqrt()
        return torch.nn.functional.pad(values, (0, count - rank)), vectors
