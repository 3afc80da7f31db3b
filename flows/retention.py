"""How earlier facts stood after each round."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import polars as pl

from factwright.editing.patch import Patch
from factwright.evaluation.summary import evenly
from factwright.facts.record import Fact
from factwright.flows.figures import round_numbers
from factwright.model.language_model import LanguageModel
from factwright.tasks.evaluation import ModelState, cases_task, table_of

RETENTION_FILE = "retention.parquet"

_SCHEMA = pl.Schema(
    {
        "after_round": pl.Int64(),
        "row": pl.Int64(),
        "round": pl.Int64(),
        "efficacy": pl.Float64(),
        "answer_accuracy": pl.Float64(),
    }
)


def retention_table(model: LanguageModel, patch: Patch | None, facts: Sequence[Fact], count: int) -> pl.DataFrame:
    """After each round, `count` of its facts and `count` earlier ones: the same cost for every round."""
    tables = [pl.DataFrame(schema=_SCHEMA)]
    if not (patch and count):
        return tables[0]
    rounds, bounds = round_numbers(patch.header.round_sizes), pairwise(accumulate(patch.header.round_sizes, initial=0))
    steps = zip(bounds, patch.header.round_keys, patch.replay(model), strict=False)
    for number, ((start, end), key, weights) in enumerate(steps, start=1):
        chosen = evenly(range(start), count) + evenly(range(start, end), count)
        state = ModelState.after_round(model, weights, key, patch.header.restraint)
        scores = table_of(
            cases_task(state, [replace(facts[i], paraphrases=(), neighbours=(), consequences=()) for i in chosen])
        )
        places = pl.DataFrame(
            [(number, facts[i].row, rounds[i]) for i in chosen], list(_SCHEMA.items())[:3], orient="row"
        )
        tables.append(places.hstack(scores.select("efficacy", "answer_accuracy")))
    return pl.concat(tables)
