"""Fluency and Consistency, on text that the model writes from each fact's generation prompts."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice
from statistics import fmean

import polars as pl

from factwright.evaluation.references import References
from factwright.facts.record import Fact
from factwright.model.asking import plain_tokens
from factwright.model.language_model import LanguageModel
from factwright.model.prompting import Prompter, prompted
from factwright.model.sampling import sample

GENERATION_SCHEMA = pl.Schema(
    {"row": pl.Int64(), "fluency": pl.Float64(), "consistency": pl.Float64(), "generated": pl.List(pl.String())}
)
_LENGTH, _TOP_K = 100, 5


def score_generation(
    model: LanguageModel, facts: Sequence[Fact], references: References | None, prompter: Prompter | None = None
) -> pl.DataFrame:
    """A row for each fact, which must have generation prompts. Every model is given the same random numbers."""
    prompts = [prompt for fact in facts for prompt in fact.generation_prompts]

    def write(contexts: Mapping[int, str]) -> Iterator[str]:
        for context, places in groupby(contexts, contexts.__getitem__):
            before = plain_tokens(model, context.rstrip()) if context else []
            starts = [plain_tokens(model, context + prompts[place])[len(before) :] for place in places]
            samples = sample(model, starts, min(_LENGTH, model.max_length - len(before)), 0, _TOP_K, before)
            yield from model.tokenizer.batch_decode(samples, skip_special_tokens=True)

    written, rows = iter(prompted(model, prompter, prompts, write)), []
    for fact in facts:
        texts = list(islice(written, len(fact.generation_prompts)))
        similarity = references.similarity(fact.topic, " ".join(texts)) if references else None
        rows.append((fact.row, fmean(map(fluency, texts)), None if similarity is None else 100 * similarity, texts))
    return pl.DataFrame(rows, GENERATION_SCHEMA, orient="row")


def fluency(text: str) -> float:
    """100 × the mean of ⅔ of the word pairs' entropy and ⁴⁄₃ of the triples', in bits. Repetition lowers it."""
    words = re.findall(r"\w+|[^\w\s]", text)

    def entropy(size: int) -> float:
        counts = Counter(tuple(words[start : start + size]) for start in range(len(words) - size + 1))
        total = counts.total()
        return -sum(count / total * math.log2(count / total) for count in counts.values())

    return 100 * fmean([2 / 3 * entropy(2), 4 / 3 * entropy(3)])
