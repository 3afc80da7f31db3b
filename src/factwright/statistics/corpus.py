"""A run's texts: for K0 and its names, and apart from those and each other, for the guard and the perplexity."""

from collections.abc import Iterator
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Literal

import polars as pl
import torch

from factwright.errors import InputError
from factwright.model.language_model import LanguageModel
from factwright.model.sampling import sample
from factwright.settings.presets import default_corpus_tokens
from factwright.settings.schema import CorpusSettings
from factwright.statistics.documents import read_documents
from factwright.statistics.names import names_in

Part = Literal["perplexity", "guard", "statistics", "names"]
Text = list[list[int]]
"""Documents, as tokens."""

# Many short samples cover more subjects than a few long ones, and each token costs less attention.
_SAMPLE_LENGTH = 64
_NAME_LENGTH = 6
# Names are sought in up to this many times the statistics' documents, besides those.
_NAME_SEARCH = 8
# No token of a real vocabulary averages more characters, so the rest of a document need not be tokenised.
_CHARACTERS_PER_TOKEN = 16


def gather_text(model: LanguageModel, settings: CorpusSettings) -> dict[Part, Text]:
    """The held-out parts come first, so they stay the same when the statistics' budget changes.

    With imported moments the statistics' text serves only G, which reads its first half: the long samples.
    """
    budgets: dict[Part, int] = {
        "perplexity": settings.perplexity_tokens,
        "guard": settings.guard_tokens,
        "statistics": 2 * gradient_budget(model, settings) if settings.moments else _budget(model, settings),
    }
    sources = dict.fromkeys(budgets, settings.heldout or settings.source) | {"statistics": settings.source}
    length = min(settings.max_length, model.max_length)
    streams = {
        source: _sampled(model, {p: budgets[p] for p in budgets if sources[p] == source}, length, settings.seed)
        if source == "self"
        else _tokenized(model, source, length)
        for source in set(sources.values())
    }
    used: set[tuple[int, ...]] = set()
    text = {}
    for part, budget in budgets.items():
        text[part] = take_tokens(streams[sources[part]], budget, used)
        found = sum(map(len, text[part]))
        # Statistics may fall short of their budget, but not of one key for each dimension.
        needed = min(budget, model.key_width) if part == "statistics" else budget - 1
        if found < needed:
            raise InputError(
                f"The corpus {sources[part]} is too small: it has {found} tokens left for the {part} text, "
                f"which needs {needed}. Add documents (each counts up to {length} tokens), or use `self`."
            )
    if settings.source != "self" and not settings.moments:
        budget = budgets["statistics"]
        more = islice(streams[settings.source], _NAME_SEARCH * len(text["statistics"]))
        documents = chain(text["statistics"], (each for each in more if tuple(each) not in used))
        names = take_tokens(names_in(model, documents), budget // 2, set())
        # Too few would give their own directions half of all the weight.
        text["names"] = names if sum(map(len, names)) >= min(model.key_width, budget // 4) else []
    return text


def gradient_budget(model: LanguageModel, settings: CorpusSettings) -> int:
    return settings.gradient_tokens or min(max(_budget(model, settings) // 4, 2), 32 * model.shape.state_width)


def _budget(model: LanguageModel, settings: CorpusSettings) -> int:
    return settings.tokens or default_corpus_tokens(model.key_width, settings.source)


def write_text(path: Path, model: LanguageModel, text: dict[Part, Text]) -> None:
    rows = [(part, model.tokenizer.decode(tokens), tokens) for part in text for tokens in text[part]]
    schema = pl.Schema({"part": pl.String(), "text": pl.String(), "tokens": pl.List(pl.Int32())})
    pl.DataFrame(rows, schema, orient="row").write_parquet(path)


def read_text(path: Path, part: Part) -> Text:
    return pl.scan_parquet(path).filter(part=part).select("tokens").collect().to_series().to_list()


def take_tokens(documents: Iterator[list[int]], budget: int, used: set[tuple[int, ...]]) -> Text:
    """New documents, the last cut to the budget. A document of one token has nothing to predict."""
    taken = []
    while budget > 1 and (document := next(documents, None)) is not None:
        if len(document) > 1 and tuple(document) not in used:
            used.add(tuple(document))
            taken.append(document[:budget])
            budget -= len(taken[-1])
    return taken


def _tokenized(model: LanguageModel, source: str, length: int) -> Iterator[list[int]]:
    documents = (text[: length * _CHARACTERS_PER_TOKEN] for text in read_documents(source) if text.strip())
    while some := list(islice(documents, 16)):
        for tokens in model.tokenize(some)["input_ids"]:
            yield (model.opening + tokens)[:length]


def _sampled(model: LanguageModel, budgets: dict[Part, int], length: int, seed: int) -> Iterator[list[int]]:
    """Each sample opens with "The" and a capitalised word of the vocabulary, which is mostly a name.

    Edits are keyed on names, and free samples hold too few of them for K0 to protect the rest. So half of the
    statistics' tokens are samples of a few tokens, which open with such a word alone.
    """
    length, short = min(length, _SAMPLE_LENGTH), min(length, len(model.opening) + _NAME_LENGTH)
    words = model.tokenizer.batch_decode([[token] for token in range(len(model.tokenizer))])
    names = [token for token, word in enumerate(words) if word.strip().isalpha() and word.istitle()]
    names = [token for token in names if words[token][0] == " "] or names or list(range(len(words)))
    order = torch.randperm(len(names), generator=torch.Generator().manual_seed(seed)).tolist()
    drawn = cycle(names[index] for index in order)
    in_names = budgets.get("statistics", 0) // 2
    count = sum(-(-(budget - in_names * (part == "statistics")) // length) for part, budget in budgets.items())
    article = model.opening + model.tokenize(["The"])["input_ids"][0]
    yield from sample(model, [[*article, name] for name in islice(drawn, count)], length, seed)
    openings = model.tokenize([words[name].strip() for name in islice(drawn, -(-in_names // short) or 1)])["input_ids"]
    yield from sample(model, [model.opening + opening for opening in openings], short, seed + 1)
