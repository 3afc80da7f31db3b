"""How well a model predicts given continuations: the one pass behind every metric."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from factwright.model.language_model import LanguageModel
from factwright.model.out_of_memory import within_memory
from factwright.model.passes import logits_at
from factwright.model.tokens import Continuation, answer_rows
from factwright.model.tree import TokenTree, in_groups, shared_length
from factwright.progress import progress


@dataclass(frozen=True)
class Likelihood:
    scores: tuple[float, ...]
    """The log-probability of each of the answer's tokens."""
    accuracy: float
    """The share of them that are the model's first choice. At 1, greedy decoding gives the answer."""
    choices: tuple[int, ...]
    """Those first choices."""

    @property
    def log_probability(self) -> float:
        """The mean over the tokens."""
        return sum(self.scores) / len(self.scores)

    @property
    def probability(self) -> float:
        """Of the whole answer."""
        return math.exp(sum(self.scores))


@within_memory
@torch.no_grad()
def likelihoods(
    model: LanguageModel, texts: Sequence[Continuation], description: str
) -> dict[Continuation, Likelihood]:
    # In sorted order, texts that open alike stand together and share those tokens in the tree.
    ordered = sorted(set(texts))
    new_tokens = {
        text: len(text.inputs) - shared_length(text.inputs, previous)
        for text, previous in zip(ordered, [(), *(text.inputs for text in ordered)], strict=False)
    }
    found = {}
    with progress(description, sum(new_tokens.values()), "tokens") as bar:
        for group in in_groups(ordered, new_tokens.__getitem__, model.batch_tokens):
            tree = TokenTree([text.inputs for text in group])
            rows, reads, tokens = answer_rows(tree, group, model.device)
            logits = logits_at(model, tree.batch(model.device), rows)
            best, choices = logits.max(-1)
            scores = logits[reads, tokens] - best[reads]
            # Log-softmax in place: the logits are by far the largest tensor of the pass.
            scores -= logits.sub_(best[:, None]).exp_().sum(-1).log()[reads]
            results = torch.stack([scores, choices[reads] == tokens, choices[reads].double()]).double().cpu()
            for text, part in zip(group, results.split([len(text.answer) for text in group], 1), strict=True):
                found[text] = Likelihood(tuple(part[0].tolist()), part[1].mean().item(), tuple(part[2].long().tolist()))
            bar.update(sum(new_tokens[text] for text in group))
    return found


def surprise(model: LanguageModel, texts: Sequence[Continuation], description: str) -> float:
    """The mean negative log-probability of all the answers' tokens."""
    found = likelihoods(model, texts, description)
    total = sum(sum(found[text].scores) for text in texts)
    return -total / sum(len(text.answer) for text in texts)


def as_continuations(documents: Sequence[Sequence[int]]) -> list[Continuation]:
    """Every token but each document's first is predicted."""
    return [Continuation((document[0],), tuple(document[1:])) for document in documents]


def perplexity(model: LanguageModel, documents: Sequence[Sequence[int]]) -> float:
    return torch.tensor(surprise(model, as_continuations(documents), "Perplexity"), dtype=torch.float64).exp().item()
