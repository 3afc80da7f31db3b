"""Seeded sampling that leaves torch's global generator alone."""

from collections.abc import Sequence

import torch
from torch import Tensor

from factwright.model.attention import Batch, StepAttention
from factwright.model.language_model import LanguageModel
from factwright.model.memory import within_memory
from factwright.model.passes import logits_at
from factwright.progress import progress


@within_memory
@torch.no_grad()
def sample(
    model: LanguageModel, starts: Sequence[Sequence[int]], length: int, seed: int, top_k: int | None = None
) -> list[list[int]]:
    """Continue each start to `length` tokens, at temperature 1 and with no special token.

    The random numbers are drawn first and on the CPU, so a sequence depends on neither its batch, its
    device nor the number of sequences after it.
    """
    draws = torch.rand(len(starts), length, generator=torch.Generator().manual_seed(seed))
    given = torch.tensor([[*start, *[-1] * length][:length] for start in starts])
    # A step reads one token of each sequence, but every earlier token's keys and values stay in memory.
    batches = -(-len(starts) // max(model.batch_tokens // 4, 1))
    barred = torch.tensor(_barred_tokens(model), dtype=torch.long, device=model.device)
    only_row = torch.zeros(1, dtype=torch.long, device=model.device)
    sequences = []
    with progress("Sampling text", len(starts) * (length - 1), "tokens") as bar:
        for tokens, chances in zip(given.chunk(batches), draws.chunk(batches), strict=True):
            tokens, chances = tokens.to(model.device), chances.to(model.device)
            attention = StepAttention(length)
            for position in range(length - 1):
                attention.position = position
                current = tokens[:, position, None]
                logits = logits_at(model, Batch(current, torch.full_like(current, position), attention), only_row)
                drawn = _draw(logits.index_fill_(1, barred, -torch.inf), chances[:, position], top_k)
                tokens[:, position + 1] = drawn.where(tokens[:, position + 1] < 0, tokens[:, position + 1])
                bar.update(len(tokens))
            sequences += tokens.tolist()
    return sequences


def _barred_tokens(model: LanguageModel) -> list[int]:
    """Special tokens, and rows of the head that the tokenizer has no token for."""
    special = [token for token, added in model.tokenizer.added_tokens_decoder.items() if added.special]
    size = model.network.config.vocab_size
    return [token for token in special if token < size] + list(range(len(model.tokenizer), size))


def _draw(logits: Tensor, chances: Tensor, top_k: int | None) -> Tensor:
    """Invert the cumulative distribution: one random number a token, where multinomial draws one a logit."""
    if top_k:
        logits = logits.masked_fill(logits < logits.topk(top_k).values[:, -1:], -torch.inf)
    cumulative = logits.softmax(-1).cumsum_(-1)
    # 1 − chance is in (0, 1], so a token of probability 0 is never the first to reach it.
    return torch.searchsorted(cumulative, (1 - chances[:, None]) * cumulative[:, -1:])[:, 0]
