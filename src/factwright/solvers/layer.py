"""One layer's solves over a run: a preserved term and a closed form, as the settings choose them."""

import torch
from torch import Tensor

from factwright.errors import InputError
from factwright.settings.schema import FusionSettings, SolveSettings
from factwright.solvers.drop import Drop
from factwright.solvers.equality import equality
from factwright.solvers.fusion import fuse, fused_inverse, splits
from factwright.solvers.history import History
from factwright.solvers.least_squares import (
    Inverse,
    Update,
    choose_ridge,
    corpus_term,
    including,
    invert,
    least_squares,
)
from factwright.solvers.null_space import null_basis, null_space

# A round with fewer facts costs far less than factorising.
_FEW_FACTS = 16
# Rows beside a factor cost each solve rows·key², and a new factor key³/3. They are folded at this share of the width.
_ROWS_SHARE = 0.2


class LayerSolver:
    def __init__(self, moment: Tensor, settings: SolveSettings, fusion: FusionSettings) -> None:
        self.moment, self.settings, self.fusion = moment, settings, fusion
        self._fused = settings.preserve == "fusion"
        self.history = History(len(moment), None if self._fused else round(_ROWS_SHARE * len(moment)))
        self._kept: Inverse | None = None
        self._ridge: float | None = None
        self._basis: Tensor | None = None

    def solve(
        self, keys: Tensor, residuals: Tensor, forgotten: Tensor | None = None, others: Tensor | None = None
    ) -> tuple[Update, Drop | None]:
        """`keys` is [facts, stacked, key] and `residuals` [facts, state]. The solve runs on their device.

        `forgotten` are keys of the history, shaped as `keys`, that need no longer be preserved. `others`
        [count, key] are preserved by this solve alone.
        """
        if not residuals.any():
            return Update(residuals, torch.zeros_like(keys[:, 0])), None
        history = self.history if self.settings.preserve == "corpus" else self.history.without(forgotten)
        held = (keys[:0, 0] if others is None else others).double()
        if self.settings.solver == "null-space":
            return self._in_null_space(history, held, keys, residuals)
        inverse, drop = self._inverse(history, keys)
        rows, signs = held, held.new_ones(len(held))
        if not self._fused:
            rows, signs = torch.cat([rows, history.rows.to(rows)]), torch.cat([signs, history.signs.to(rows)])
        if self.settings.solver == "equality":
            return equality(including(inverse, rows, signs), keys.mean(1), residuals), drop
        return least_squares(inverse, keys, residuals, (rows, signs)), drop

    def remember(self, keys: Tensor, forgotten: Tensor | None = None) -> None:
        if self.settings.preserve != "corpus":
            folded, self.history = self.history.folded, self.history.without(forgotten)
            self.history.add(keys)
            if not self._fused and self.history.folded is not folded:
                self._kept = None

    def _inverse(self, history: History, keys: Tensor) -> tuple[Inverse, Drop | None]:
        """Of the preserved term, less a plain history's rows. Wherever they can, rounds share one factor."""
        if self._fused and not splits(history, self.fusion):
            preserved, drop = fuse(self._corpus(keys.device), history, self.fusion)
            return invert(preserved, self.fusion.decoupling != "printed"), drop
        if not (shared := self._kept):
            corpus = self._corpus(keys.device)
            shared = invert(corpus if self._fused or history.folded is None else corpus.add_(history.folded))
            # A GPU factorises quickly, and its memory is scarce.
            if keys.is_cpu or len(keys) < _FEW_FACTS:
                self._kept = shared
        return fused_inverse(shared, history, self.fusion) if self._fused else (shared, None)

    def _corpus(self, device: torch.device) -> Tensor:
        moment = self.moment.to(device)
        self._ridge = self._ridge or choose_ridge(moment, self.settings.ridge)
        return corpus_term(moment, self.settings.strength, self._ridge)

    def _in_null_space(
        self, history: History, held: Tensor, keys: Tensor, residuals: Tensor
    ) -> tuple[Update, Drop | None]:
        settings, drop = self.settings, None
        if self._fused:
            preserved, drop = fuse(self._corpus(keys.device), history, self.fusion)
            # C* is brought back to C's scale, for which the threshold was chosen.
            basis = null_basis(preserved / settings.strength, settings.null_threshold)
        else:
            if self._basis is None:
                self._basis = null_basis(self.moment.to(keys.device), settings.null_threshold).cpu()
            basis = self._basis.to(keys.device)
        if not basis.shape[1]:
            raise InputError(
                f"No eigenvalue of this model's key statistics is below solve.null_threshold "
                f"({settings.null_threshold:g}), so there is no null space to edit in. Raise it."
            )
        moment = history.moment().to(held).addmm_(held.T, held) if history.facts or len(held) else None
        return null_space(basis, moment, keys, residuals, settings.null_ridge), drop
