"""The baselines besides the target search: each does its job as MEMIT's own code does, in plain transformers."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from factwright.evaluation.cases import questions
from factwright.facts.record import Fact
from factwright.model.language_model import LanguageModel
from factwright.model.tokens import encode_answers


@torch.no_grad()
def plain_moment(model: LanguageModel, documents: Tensor, layer: int) -> Tensor:
    """A pass that ends at the layer. The documents [count, tokens] need no padding."""
    total = torch.zeros(model.key_width, model.key_width)

    def add(_module: nn.Module, inputs: tuple[Tensor]) -> None:
        keys = inputs[0].flatten(0, 1)
        total.addmm_(keys.T, keys)
        raise InterruptedError

    with model.mlps[layer].projection.register_forward_pre_hook(add):
        for batch in documents.split(model.batch_tokens // documents.shape[1]):
            with suppress(InterruptedError):
                model.network(batch, use_cache=False)
    return total / documents.numel()


@torch.no_grad()
def plain_scores(model: LanguageModel, fact: Fact) -> list[float]:
    """All a fact's prompts and answers in one padded batch."""
    texts = encode_answers(model, questions(fact))
    tokens = pad_sequence([torch.tensor(text.inputs) for text in texts], batch_first=True)
    rows = zip(model.network(tokens, use_cache=False).logits, texts, strict=True)
    return [
        -nn.functional.cross_entropy(logits[len(text.prompt) - 1 : len(text.inputs)], torch.tensor(text.answer)).item()
        for logits, text in rows
    ]


def plain_generation(model: LanguageModel, prompts: Sequence[str]) -> Tensor:
    """A fact's prompts in one batch, sampled to 100 tokens with a cache of keys and values."""
    rows = [torch.tensor(tokens) for tokens in model.tokenizer(list(prompts))["input_ids"]]
    tokens, mask = (pad_sequence(each, True, padding_side="left") for each in (rows, list(map(torch.ones_like, rows))))
    options = {"do_sample": True, "top_k": 5, "max_length": 100, "min_length": 100, "pad_token_id": 0}
    return model.network.generate(tokens, attention_mask=mask, **options)
