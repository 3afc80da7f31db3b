"""A causal language model with its tokenizer, as the rest of the core sees it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from factwright.model.fingerprints import behaviour_fingerprint, weights_fingerprint
from factwright.model.kernels import ThinProducts, stand_ins
from factwright.model.structure import find_attention, find_blocks, find_mlp, shape_of
from factwright.settings.schema import ModelSettings

Weights = Mapping[int, Tensor]
"""MLP output matrices by layer, each [state, key] in float32: a round's update is often under a 16-bit step."""


class LanguageModel:
    """The network always holds the base weights, except inside `using`."""

    def __init__(
        self,
        network: PreTrainedModel,
        tokenizer: PreTrainedTokenizerFast,
        batch_tokens: int,
        checkpoint_dtype: torch.dtype,
        settings: ModelSettings,
    ) -> None:
        self.settings = settings
        self.exact = settings.precision == "float32"  # Forbids the quicker, coarser products of a GPU.
        self.network = network
        self.tokenizer = tokenizer
        self.batch_tokens = batch_tokens
        self.checkpoint_dtype = checkpoint_dtype
        self.blocks = find_blocks(network)
        self.attentions = [find_attention(network, block) for block in self.blocks]
        self.mlps = [find_mlp(network, block) for block in self.blocks]
        self.shape = shape_of(network.config)
        self.key_width = self.mlps[0].weight.shape[1]
        self.device = network.device
        config = network.config
        # Within its sliding window a model attends as any other, so no pass needs to know of the window.
        self.max_length: int = min(
            getattr(config, name, None) or 2**31 for name in ("max_position_embeddings", "sliding_window")
        )
        self.stand_ins = stand_ins(network)
        self.thin_products = ThinProducts(self.blocks)

    @cached_property
    def opening(self) -> list[int]:
        """The special tokens, such as BOS, that the tokenizer puts before any text."""
        tokens: list[int] = self.tokenizer("a")["input_ids"]
        return tokens[: tokens.index(self.tokenize(["a"])["input_ids"][0][0])]

    @cached_property
    def special_tokens(self) -> set[int]:
        return {token for token, added in self.tokenizer.added_tokens_decoder.items() if added.special}

    @cached_property
    def weights_fingerprint(self) -> str:
        return weights_fingerprint(self.network)

    @cached_property
    def fingerprint(self) -> str:
        """Of weights, configuration and tokenizer: the same for any copy of the model, on any device."""
        return behaviour_fingerprint(self.weights_fingerprint, self.network.config, self.tokenizer)

    @property
    def state_key(self) -> str:
        """The unedited model in the keys of edits, where exact ones must not be mixed with others."""
        return f"{self.fingerprint} float32" if self.exact else self.fingerprint

    def tokenize(self, texts: Sequence[str]) -> Mapping[str, Any]:
        """`input_ids` and `offset_mapping`, without the opening. What looks like a special token stays text."""
        encoded: Mapping[str, Any] = self.tokenizer(
            list(texts),
            add_special_tokens=False,
            split_special_tokens=True,
            return_offsets_mapping=True,
            return_attention_mask=False,
            verbose=False,
        )
        return encoded

    def base_weights(self, layers: Sequence[int]) -> dict[int, Tensor]:
        return {layer: self.mlps[layer].weight.float() for layer in layers}

    def as_exported(self, weights: Weights) -> Weights:
        """The weights rounded as the checkpoint's number format will round them."""
        return {layer: weight.to(self.checkpoint_dtype).to(weight.dtype) for layer, weight in weights.items()}

    @contextmanager
    def using(self, weights: Weights) -> Iterator[None]:
        """Run with these matrices in place of the present ones. Neither set is written to."""
        before = {layer: self.mlps[layer].weight for layer in weights}
        try:
            for layer, weight in weights.items():
                self.mlps[layer].weight = weight
            yield
        finally:
            for layer, weight in before.items():
                self.mlps[layer].weight = weight

    @contextmanager
    def quick_products(self) -> Iterator[None]:
        """Unless exact, a GPU multiplies float32 matrices as TF32: several times faster, to three digits."""
        products = torch.backends.cuda.matmul
        before = products.fp32_precision
        products.fp32_precision = "ieee" if self.exact else "tf32"
        try:
            yield
        finally:
            products.fp32_precision = before
