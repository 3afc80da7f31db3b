"""One layer's solves over a run: a preserved term and a closed form, as the settings choose them."""

from functools import cached_property

from torch import Tensor

from factwright.errors import InputError
from factwright.settings.schema import FusionSettings, SolveSettings
from factwright.solvers.drop import Drop
from factwright.solvers.equality import equality
from factwright.solvers.fusion import fuse
from factwright.solvers.history import History
from factwright.solvers.least_squares import Update, choose_ridge, corpus_term, least_squares
from factwright.solvers.null_space import null_basis, null_space


class LayerSolver:
    def __init__(self, moment: Tensor, settings: SolveSettings, fusion: FusionSettings) -> None:
        self.moment, self.settings, self.fusion = moment, settings, fusion
        self.history = History(len(moment))

    def solve(self, keys: Tensor, residuals: Tensor) -> tuple[Update, Drop | None]:
        """`keys` is [facts, stacked, key] and `residuals` [facts, state]. The solve runs on their device."""
        settings, fused = self.settings, self.settings.preserve == "fusion"
        if settings.solver == "null-space" and not fused:
            return self._in_null_space(self._corpus_basis.to(keys.device), keys, residuals), None
        preserved, drop = corpus_term(self.moment.to(keys.device), settings.strength, self._ridge), None
        if fused:
            preserved, drop = fuse(preserved, self.history, self.fusion)
        elif self.history.facts:
            preserved += self.history.moment()
        if settings.solver == "null-space":
            # C* is brought back to C's scale, for which the threshold was chosen.
            basis = null_basis(preserved / settings.strength, settings.null_threshold)
            return self._in_null_space(basis, keys, residuals), drop
        if settings.solver == "equality":
            return equality(preserved, keys.mean(1), residuals), drop
        return least_squares(preserved, keys, residuals, not fused or self.fusion.decoupling != "printed"), drop

    def remember(self, keys: Tensor) -> None:
        if self.settings.preserve != "corpus":
            self.history.add(keys)

    @cached_property
    def _ridge(self) -> float:
        return choose_ridge(self.moment, self.settings.ridge)

    @cached_property
    def _corpus_basis(self) -> Tensor:
        return null_basis(self.moment, self.settings.null_threshold)

    def _in_null_space(self, basis: Tensor, keys: Tensor, residuals: Tensor) -> Update:
        if not basis.shape[1]:
            raise InputError(
                f"No eigenvalue of this model's key statistics is below solve.null_threshold "
                f"({self.settings.null_threshold:g}), so there is no null space to edit in. Raise it."
            )
        history = self.history.moment() if self.history.facts else None
        return null_space(basis, history, keys, residuals, self.settings.null_ridge)
