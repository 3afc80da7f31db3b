"""The names in a text. Edits are keyed on names, and so spill mostly onto other names."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from factwright.model.language_model import LanguageModel

_LONGEST = 5


def names_in(model: LanguageModel, documents: Iterable[list[int]]) -> Iterator[list[int]]:
    """Each run of capitalised words inside a sentence, tokenised as a prompt that opens with it would be."""
    for document in documents:
        text, names = str(model.tokenizer.decode(document, skip_special_tokens=True)), []
        for sentence in re.split(r"[.!?]\s+|\n", text):
            words = re.findall(r"\w[\w-]*|\S", sentence)[1:]
            runs = (list(run) for capital, run in groupby(words, lambda word: word[0].isupper()) if capital)
            names += [" ".join(run) for run in runs if len(run) <= _LONGEST]
        if names:
            yield from (model.opening + tokens for tokens in model.tokenize(names)["input_ids"])
