"""G, the second moment of the language-model loss's gradient at a block's output: what ordinary text depends on."""

from collections.abc import Sequence
from contextlib import ExitStack

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from factwright.model.language_model import LanguageModel
from factwright.model.out_of_memory import within_memory
from factwright.model.passes import logits_at, shifted, states_after
from factwright.model.tree import TokenTree, in_groups
from factwright.progress import progress
from factwright.statistics.names import name_ends

# A tenth of an encyclopedia's tokens end a name, and so these take about two thirds of G.
_NAME_WEIGHT = 20


@within_memory
def gradient_moments(
    model: LanguageModel, text: Sequence[Sequence[int]], layers: Sequence[int], named: bool = False
) -> dict[int, Tensor]:
    """[state, state] by layer, with a mean eigenvalue of 1.

    Gradients are taken at length 1, or a few surprising tokens would make up the sum. Position 0, the attention
    sink, is left out. If `named`, the last token of a name counts many times.
    """
    width, first = model.mlps[0].weight.shape[0], min(layers)
    sums = {layer: torch.zeros(width, width, device=model.device) for layer in layers}
    with progress("Gradient statistics", sum(map(len, text)), "tokens") as bar:
        for documents in in_groups(text, len, model.batch_tokens // 2 or 1):
            tree = TokenTree([each[:-1] for each in documents], forks=[(0, index) for index in range(len(documents))])
            batch, rows = tree.batch(model.device), torch.arange(len(tree), device=model.device)
            following = torch.tensor([token for each in documents for token in each[1:]], device=model.device)
            weights = (batch.positions[0] > 0).float()
            for each, path in zip(documents, tree.paths, strict=True) if named else ():
                weights[[path[end] for end in name_ends(model, each) if end < len(path)]] *= _NAME_WEIGHT
            with torch.no_grad():
                states = states_after(model, batch, first)
            probes = {layer: torch.zeros_like(states, requires_grad=True) for layer in layers}
            with torch.enable_grad(), ExitStack() as hooks:
                for layer in set(layers) - {first}:
                    hooks.enter_context(shifted(model, layer, {"block": probes[layer]}))
                logits = logits_at(model, batch, rows, first + 1, states + probes[first])
                gradients = torch.autograd.grad(cross_entropy(logits, following), list(probes.values()))
            for layer, gradient in zip(layers, gradients, strict=True):
                directions = normalize(gradient)
                sums[layer].addmm_(directions.T * weights, directions)
            bar.update(sum(map(len, documents)))
    return {layer: (total / total.diagonal().mean().clamp_min(1e-30)).cpu() for layer, total in sums.items()}
