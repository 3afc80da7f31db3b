"""Which of a refused round's facts did the damage."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from factwright.editing.rounds import Round, RoundEditor
from factwright.editing.targets import Targets
from factwright.evaluation.likelihood import surprise
from factwright.model.tokens import Continuation
from factwright.solvers.least_squares import Update

# A group is blamed if it alone does this share of its round's damage. Each halving of it doubles the search.
_SHARE = 1 / 8


def blame(
    editor: RoundEditor, solved: Round, targets: Targets, sizes: Sequence[int], texts: Sequence[Continuation]
) -> list[int]:
    """Which of the round's groups of facts, of these sizes, raise the loss on `texts` most; none if all share in it.

    An update has one rank for each fact, so any of them can be tried without solving again.
    """
    groups = torch.repeat_interleave(torch.tensor(sizes))
    if not (finite := targets.states.flatten(1).isfinite().all(1)).all():
        return sorted(set(groups[~finite].tolist()))
    if not all(factor.isfinite().all() for update in solved.updates.values() for factor in vars(update).values()):
        return []

    def loss(tried: range) -> float:
        updates = {}
        for layer, update in solved.updates.items():
            owners = groups[solved.places[layer]]
            chosen = (tried.start <= owners) & (owners < tried.stop)
            updates[layer] = Update(update.outputs[chosen], update.inputs[chosen])
        with editor.model.using(editor.model.as_exported(editor.weights_after(replace(solved, updates=updates)))):
            return surprise(editor.model, texts, "Finding the facts that did the damage")

    everyone = range(len(sizes))
    before, after = loss(range(0)), loss(everyone)
    # Written so that a loss that is not a number counts as damage.
    least = before + _SHARE * (after - before) if after < torch.inf else torch.inf
    return _narrow(everyone, lambda tried: not loss(tried) < least)


def _narrow(groups: range, harms: Callable[[range], bool]) -> list[int]:
    """Of groups that do harm together, those that do so alone."""
    if len(groups) == 1:
        return list(groups)
    halves = groups[: len(groups) // 2], groups[len(groups) // 2 :]
    return [group for half in halves if harms(half) for group in _narrow(half, harms)]
