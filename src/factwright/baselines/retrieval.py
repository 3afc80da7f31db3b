"""Finding the fact that a prompt asks about, with a sentence-embedding model."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer

from factwright.facts.record import Edit
from factwright.facts.wording import spaced, with_full_stop
from factwright.model.fingerprints import weights_fingerprint
from factwright.model.loading import loading
from factwright.settings.schema import BaselineSettings

_BATCH = 128


class Encoder(nn.Module):
    """A text's embedding is the mean of the last states, at length 1. It is small, and stays on the CPU."""

    def __init__(self, settings: BaselineSettings) -> None:
        super().__init__()
        name, revision = settings.encoder, settings.revision
        with loading(name, "a sentence-embedding model"):
            self._tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
            self.network = AutoModel.from_pretrained(
                name, revision=revision, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
            )
        self.network.pooler = None  # Nothing reads it, and where a checkpoint has none it is random.
        self.fingerprint = weights_fingerprint(self.network)
        self._tokenizer.truncation_side = "left"  # A prompt's question is at its end.

    def forward(self, texts: Sequence[str]) -> Tensor:
        tokens = self._tokenizer(
            list(texts), padding=True, truncation=True, split_special_tokens=True, return_tensors="pt"
        )
        states = self.network(**tokens).last_hidden_state
        return normalize((states * tokens["attention_mask"][..., None]).sum(1))

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Tensor:
        return torch.cat([self(texts[start : start + _BATCH]) for start in range(0, len(texts), _BATCH)])


def finder(encoder: Encoder, edits: Sequence[Edit]) -> Callable[[Sequence[str]], list[tuple[Edit, float]]]:
    """Gives for each prompt the edit whose own is nearest, and their cosine."""
    known = encoder.embed([edit.prompt for edit in edits])

    def nearest(prompts: Sequence[str]) -> list[tuple[Edit, float]]:
        distinct = list(dict.fromkeys(prompts))
        best = [(some @ known.T).max(1) for some in encoder.embed(distinct).split(_BATCH)]
        pairs = ((edits[index], float(cosine)) for part in best for cosine, index in zip(*part, strict=True))
        found = dict(zip(distinct, pairs, strict=True))
        return [found[prompt] for prompt in prompts]

    return nearest


def statement(prompt: str, answer: str) -> str:
    return prompt + spaced(prompt, with_full_stop(answer))
