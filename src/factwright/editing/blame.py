"""Which of a refused round's facts did the damage."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from factwright.editing.rounds import Round, RoundEditor
from factwright.editing.targets import Targets
from factwright.evaluation.likelihood import surprise
from factwright.model.tokens import Continuation
from factwright.solvers.least_squares import Update

# A fact is blamed if it alone does this share of its round's damage. Each halving of it doubles the search.
_SHARE = 1 / 8


def blame(editor: RoundEditor, solved: Round, targets: Targets, texts: Sequence[Continuation]) -> list[int]:
    """The places in the round of the facts that raise the loss on `texts` most; none if all share in it.

    An update has one rank for each fact, so any of them can be tried without solving again.
    """
    if not (finite := targets.states.isfinite().all(1)).all():
        return [place for place, each in enumerate(finite.tolist()) if not each]
    if not all(factor.isfinite().all() for update in solved.updates.values() for factor in vars(update).values()):
        return []
    firsts, lasts = editor.windows(targets).T

    def loss(places: range) -> float:
        updates = {}
        for layer, update in solved.updates.items():
            owners = torch.arange(len(firsts))[(firsts <= layer) & (layer <= lasts)]
            chosen = (places.start <= owners) & (owners < places.stop)
            updates[layer] = Update(update.outputs[chosen], update.inputs[chosen])
        with editor.model.using(editor.model.as_exported(editor.weights_after(replace(solved, updates=updates)))):
            return surprise(editor.model, texts, "Finding the facts that did the damage")

    everyone = range(len(firsts))
    before, after = loss(range(0)), loss(everyone)
    # Written so that a loss that is not a number counts as damage.
    least = before + _SHARE * (after - before) if after < torch.inf else torch.inf
    return _narrow(everyone, lambda places: not loss(places) < least)


def _narrow(places: range, harms: Callable[[range], bool]) -> list[int]:
    """Of facts that do harm together, those that do so alone."""
    if len(places) == 1:
        return list(places)
    halves = places[: len(places) // 2], places[len(places) // 2 :]
    return [place for half in halves if harms(half) for place in _narrow(half, harms)]
