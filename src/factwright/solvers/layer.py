"""One layer's solves over a run: a preserved term and a closed form, as the settings choose them."""

import torch
from torch import Tensor

from factwright.errors import InputError
from factwright.settings.schema import FusionSettings, SolveSettings
from factwright.solvers.drop import Drop
from factwright.solvers.equality import equality
from factwright.solvers.fusion import fuse
from factwright.solvers.history import History
from factwright.solvers.least_squares import Inverse, Update, choose_ridge, corpus_term, invert, least_squares
from factwright.solvers.null_space import null_basis, null_space

# A round with fewer facts costs far less than factorising.
_FEW_FACTS = 16


class LayerSolver:
    def __init__(self, moment: Tensor, settings: SolveSettings, fusion: FusionSettings) -> None:
        self.moment, self.settings, self.fusion = moment, settings, fusion
        self.history = History(len(moment))
        self._kept: Inverse | None = None
        self._ridge: float | None = None
        self._basis: Tensor | None = None

    def solve(self, keys: Tensor, residuals: Tensor) -> tuple[Update, Drop | None]:
        """`keys` is [facts, stacked, key] and `residuals` [facts, state]. The solve runs on their device."""
        settings, fused = self.settings, self.settings.preserve == "fusion"
        if not residuals.any():
            return Update(residuals, torch.zeros_like(keys[:, 0])), None
        if settings.solver == "null-space":
            if not fused:
                if self._basis is None:
                    self._basis = null_basis(self.moment.to(keys.device), settings.null_threshold).cpu()
                return self._in_null_space(self._basis.to(keys.device), keys, residuals), None
            preserved, drop = self._preserved(keys.device)
            # C* is brought back to C's scale, for which the threshold was chosen.
            basis = null_basis(preserved / settings.strength, settings.null_threshold)
            return self._in_null_space(basis, keys, residuals), drop
        inverse, drop = self._kept, None
        if inverse is None:
            preserved, drop = self._preserved(keys.device)
            inverse = invert(preserved, not fused or self.fusion.decoupling != "printed")
            # With no history the term never changes. A GPU factorises quickly, and its memory is scarce.
            if not self.history.facts and (keys.is_cpu or len(keys) < _FEW_FACTS):
                self._kept = inverse
        if settings.solver == "equality":
            return equality(inverse, keys.mean(1), residuals), drop
        return least_squares(inverse, keys, residuals), drop

    def remember(self, keys: Tensor) -> None:
        if self.settings.preserve != "corpus":
            self.history.add(keys)
            self._kept = None

    def _preserved(self, device: torch.device) -> tuple[Tensor, Drop | None]:
        moment = self.moment.to(device)
        self._ridge = self._ridge or choose_ridge(moment, self.settings.ridge)
        corpus = corpus_term(moment, self.settings.strength, self._ridge)
        if self.settings.preserve == "fusion":
            return fuse(corpus, self.history, self.fusion)
        return corpus.add_(self.history.moment()) if self.history.facts else corpus, None

    def _in_null_space(self, basis: Tensor, keys: Tensor, residuals: Tensor) -> Update:
        if not basis.shape[1]:
            raise InputError(
                f"No eigenvalue of this model's key statistics is below solve.null_threshold "
                f"({self.settings.null_threshold:g}), so there is no null space to edit in. Raise it."
            )
        history = self.history.moment() if self.history.facts else None
        return null_space(basis, history, keys, residuals, self.settings.null_ridge)
