"""From prompts and answers to tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from factwright.facts.wording import spaced
from factwright.model.language_model import LanguageModel
from factwright.model.tree import TokenTree


@dataclass(frozen=True, order=True)
class Continuation:
    """A prompt's tokens, and the tokens that should follow."""

    prompt: tuple[int, ...]
    answer: tuple[int, ...]

    @property
    def inputs(self) -> tuple[int, ...]:
        """What the model reads; it never needs to read the answer's last token."""
        return self.prompt + self.answer[:-1]


def encode_answers(model: LanguageModel, pairs: Sequence[tuple[str, str]]) -> list[Continuation]:
    """Each answer is tokenised after its prompt, as the model would have to write it."""
    if not pairs:
        return []
    prompts = model.tokenize([prompt for prompt, _ in pairs])["input_ids"]
    wholes = model.tokenize([prompt + spaced(prompt, answer) for prompt, answer in pairs])["input_ids"]
    texts = []
    for pair, prompt, whole in zip(pairs, prompts, wholes, strict=True):
        # With no space between them a token may span both, but the model is given the prompt's own tokens.
        apart = whole[: len(prompt)] == prompt
        answer = whole[len(prompt) :] if apart else model.tokenize([spaced(*pair)])["input_ids"][0]
        texts.append(Continuation((*model.opening, *prompt), tuple(answer)))
    return texts


def last_token_positions(model: LanguageModel, spans: Sequence[tuple[str, int]]) -> list[int]:
    """For each (text, end), the position of the last token that holds a part of text[:end]."""
    offsets = model.tokenize([text for text, _ in spans])["offset_mapping"]
    return [last_token_position(model, tokens, end) for tokens, (_, end) in zip(offsets, spans, strict=True)]


def last_token_position(model: LanguageModel, offsets: Sequence[tuple[int, int]], end: int) -> int:
    """The same for one text, from its tokens' offsets."""
    return len(model.opening) + sum(start < end for start, _ in offsets) - 1


def answer_rows(tree: TokenTree, texts: Sequence[Continuation], device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct nodes that predict the answers; and for each answer token, which of them does, and the token."""
    nodes = [node for text, path in zip(texts, tree.paths, strict=True) for node in path[-len(text.answer) :]]
    rows, reads = torch.tensor(nodes, device=device).unique(return_inverse=True)
    return rows, reads, torch.tensor([token for text in texts for token in text.answer], device=device)
