"""The names in a text. Edits are keyed on names, and so spill mostly onto other names."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from factwright.model.language_model import LanguageModel
from factwright.model.tokens import last_token_position
from factwright.model.tree import shared_length

_LONGEST = 5


def names_in(model: LanguageModel, documents: Iterable[list[int]]) -> Iterator[list[int]]:
    """Each name, tokenised as a prompt that opens with it would be."""
    for document in documents:
        if names := [name for name, _ in _names(_text(model, document))]:
            yield from (model.opening + tokens for tokens in model.tokenize(names)["input_ids"])


def name_ends(model: LanguageModel, document: Sequence[int]) -> list[int]:
    """The position of each name's last token, as far as the document's text gives the same tokens again."""
    text = _text(model, document)
    encoded = model.tokenize([text])
    alike = shared_length(document, model.opening + encoded["input_ids"][0])
    positions = (last_token_position(model, encoded["offset_mapping"][0], end) for _, end in _names(text))
    return [position for position in positions if position < alike]


def _text(model: LanguageModel, document: Sequence[int]) -> str:
    return str(model.tokenizer.decode(list(document), skip_special_tokens=True))


def _names(text: str) -> Iterator[tuple[str, int]]:
    """Each run of capitalised words inside a sentence, and where it ends."""
    breaks = [0, *(edge for each in re.finditer(r"[.!?]\s+|\n", text) for edge in each.span()), len(text)]
    for start, end in zip(breaks[::2], breaks[1::2], strict=True):
        words = list(re.finditer(r"\w[\w-]*|\S", text[start:end]))[1:]
        for run in (list(run) for capital, run in groupby(words, lambda word: word[0][0].isupper()) if capital):
            if len(run) <= _LONGEST:
                yield " ".join(word[0] for word in run), start + run[-1].end()
