"""Seeded sampling that leaves torch's global generator alone.

The random numbers are drawn first and on the CPU, so a sequence depends on neither its batch, its device nor the
number of sequences after it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from factwright.model.attention import Batch, Memory, StepAttention
from factwright.model.language_model import LanguageModel
from factwright.model.out_of_memory import within_memory
from factwright.model.passes import logits_at, outputs_at
from factwright.model.tree import TokenTree
from factwright.progress import progress


@within_memory
@torch.no_grad()
def sample(
    model: LanguageModel,
    starts: Sequence[Sequence[int]],
    length: int,
    seed: int,
    top_k: int | None = None,
    context: Sequence[int] = (),
) -> list[list[int]]:
    """Continue each start to `length` tokens, at temperature 1 and with no special token. All follow `context`."""
    opening = _remembered(model, context)
    draws = torch.rand(len(starts), length, generator=torch.Generator().manual_seed(seed))
    given = torch.tensor([[*start, *[-1] * length][:length] for start in starts])
    # A step reads one token of each sequence, but every earlier token's keys and values stay in memory.
    batches = -(-len(starts) // max(model.batch_tokens // 4, 1))
    barred = torch.tensor(_barred_tokens(model), dtype=torch.long, device=model.device)
    sequences = []
    with progress("Sampling text", len(starts) * (length - 1), "tokens") as bar:
        for tokens, chances in zip(given.chunk(batches), draws.chunk(batches), strict=True):
            tokens, chances = tokens.to(model.device), chances.to(model.device)
            attention = StepAttention(length, opening)
            for position in range(length - 1):
                logits = _step(model, attention, tokens[:, position], len(context) + position, len(context))
                drawn = _draw(logits.index_fill_(1, barred, -torch.inf), chances[:, position], top_k)
                tokens[:, position + 1] = drawn.where(tokens[:, position + 1] < 0, tokens[:, position + 1])
                bar.update(len(tokens))
            sequences += tokens.tolist()
    return sequences


@torch.no_grad()
def complete(
    model: LanguageModel,
    texts: Sequence[Sequence[int]],
    shared: int,
    limits: Sequence[int],
    seeds: Sequence[int],
    temperature: float,
    lines: int | None = None,
) -> list[list[int]]:
    """What follows each text, up to a special token, the end of so many lines, or its limit of tokens.

    The texts open with the same `shared` tokens, which run once. A finished text leaves the batch.
    """
    opening = _remembered(model, texts[0][:shared])
    draws = [
        torch.rand(limit, generator=torch.Generator().manual_seed(seed)).tolist()
        for limit, seed in zip(limits, seeds, strict=True)
    ]
    ends, sequences = set(_barred_tokens(model)), [list(text) for text in texts]
    longest = max(len(text) + limit for text, limit in zip(texts, limits, strict=True))
    attention, active = StepAttention(longest - shared, opening), list(range(len(texts)))
    for position in range(shared, longest):
        current = torch.tensor([sequences[index][position] for index in active], device=model.device)
        logits = _step(model, attention, current, position, shared)
        chances = [draws[index][len(sequences[index]) - len(texts[index])] for index in active]
        if temperature:
            drawn = _draw(logits / temperature, torch.tensor(chances, device=model.device), None).tolist()
        else:
            drawn = logits.argmax(1).tolist()
        staying = []
        for place, (index, token) in enumerate(zip(active, drawn, strict=True)):
            if position + 1 == len(sequences[index]):
                if token in ends:
                    continue
                sequences[index].append(token)
                written = sequences[index][len(texts[index]) :]
                if len(written) == limits[index] or (lines and model.tokenizer.decode(written).count("\n") >= lines):
                    continue
            staying.append(place)
        if not staying:
            break
        if len(staying) < len(active):
            active = [active[place] for place in attention.keep(staying)]
    return [sequence[len(text) :] for sequence, text in zip(sequences, texts, strict=True)]


def _remembered(model: LanguageModel, tokens: Sequence[int]) -> Memory:
    memory: Memory = {}
    if tokens:
        batch = TokenTree([tokens]).batch(model.device, record=memory)
        outputs_at(model, batch, [len(model.blocks) - 1], until="attention")
    return memory


def _step(model: LanguageModel, attention: StepAttention, tokens: Tensor, position: int, shared: int = 0) -> Tensor:
    """The logits after one more token of each sequence."""
    attention.position, tokens = position - shared, tokens[:, None]
    return logits_at(model, Batch(tokens, torch.full_like(tokens, position), attention), tokens.new_zeros(1))


def _barred_tokens(model: LanguageModel) -> list[int]:
    """Special tokens, and rows of the head that the tokenizer has no token for."""
    size = model.network.config.vocab_size
    return [token for token in model.special_tokens if token < size] + list(range(len(model.tokenizer), size))


def _draw(logits: Tensor, chances: Tensor, top_k: int | None) -> Tensor:
    """Invert the cumulative distribution: one random number a token, where multinomial draws one a logit."""
    if top_k:
        logits = logits.masked_fill(logits < logits.topk(top_k).values[:, -1:], -torch.inf)
    cumulative = logits.softmax(-1).cumsum_(-1)
    # 1 − chance is in (0, 1], so a token of probability 0 is never the first to reach it.
    return torch.searchsorted(cumulative, (1 - chances[:, None]) * cumulative[:, -1:])[:, 0]
