"""H, the sum of K Kᵀ over the earlier rounds of one layer."""

from copy import copy

import torch
from torch import Tensor


class History:
    """H = folded + rowsᵀ diag(signs) rows. Keys stay rows until there are `most_rows`, and are then folded in."""

    def __init__(self, width: int, most_rows: int | None = None) -> None:
        self.facts = 0
        self.folded: Tensor | None = None
        self.rows = torch.zeros(0, width, dtype=torch.float64)
        self.signs = self.rows.new_zeros(0)
        self._most_rows = most_rows or width

    def add(self, keys: Tensor) -> None:
        """`keys` is [facts, stacked, key]."""
        self._append(keys, 1)
        if len(self.rows) >= self._most_rows:
            self.folded, self.rows, self.signs = self.moment(), self.rows[:0].clone(), self.signs[:0]

    def without(self, keys: Tensor | None) -> History:
        """As if these keys had never been added. This history stays as it is."""
        rest = copy(self)
        if keys is not None:
            rest._append(keys, -1)
        return rest

    def moment(self) -> Tensor:
        """H as [key, key]."""
        signed = self.rows.T * self.signs
        return signed @ self.rows if self.folded is None else self.folded.addmm(signed, self.rows)

    def leading(self, count: int) -> tuple[Tensor, Tensor]:
        """H's `count` largest eigenvalues, descending, and the eigenvectors [key, ≤ count] of those above 0.

        K Kᵀ and Kᵀ K share their non-zero eigenvalues, so the smaller of the two is decomposed.
        """
        rows, small = self.rows, self.folded is None and bool((self.signs > 0).all())
        values, vectors = torch.linalg.eigh(rows @ rows.T if small else self.moment())
        values, vectors = values.flip(0)[:count], vectors.flip(1)[:, :count]
        # Keys are float32, so directions this much weaker than the first are rounding, as between two
        # facts with the same subject.
        rank = int((values > 1e-10 * values[0]).sum())
        values, vectors = values[:rank], vectors[:, :rank]
        if small:
            vectors = rows.T @ vectors / values.sqrt()
        return torch.nn.functional.pad(values, (0, count - rank)), vectors

    def _append(self, keys: Tensor, sign: int) -> None:
        rows = keys.double().flatten(0, 1)
        rows = rows.to(self.rows) if sign < 0 else rows
        self.facts += sign * len(keys)
        self.rows = torch.cat([self.rows.to(rows), rows])
        self.signs = torch.cat([self.signs.to(rows), rows.new_full([len(rows)], sign)])
