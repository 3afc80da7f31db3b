"""Every metric of one model state beside another's, on the same facts and text."""

import math
from collections.abc import Iterable, Sequence, Set
from pathlib import Path
from typing import TypedDict

import polars as pl

from factwright.evaluation.cases import beside_unedited
from factwright.evaluation.chat import CHAT_SCHEMA, chat_messages
from factwright.evaluation.generation import GENERATION_SCHEMA
from factwright.evaluation.old_answers import lacks_old_answer, with_old_answer
from factwright.evaluation.overlap import without_seen
from factwright.evaluation.summary import Intervals, Metrics, evenly, intervals, summarise
from factwright.facts.record import Fact
from factwright.facts.table import facts_table
from factwright.files import write_json, write_table
from factwright.flows.publishing import CASES_FILE, METRICS_FILE
from factwright.rephrasing.table import RephrasingTotals, prompts_in, read_rephrasings, totals
from factwright.settings.schema import EvaluationSettings
from factwright.statistics.corpus import Text, take_tokens
from factwright.store import Entry
from factwright.tasks.evaluation import (
    ModelState,
    cases_task,
    chat_task,
    drift_task,
    generation_task,
    number_of,
    old_answers_task,
    perplexity_task,
    table_of,
)
from factwright.tasks.workers import ahead, together

# Facts are scored in tasks of this many: the most that a killed run loses, and that an appended row rescores.
_FACTS_PER_TASK = 500


class Report(TypedDict):
    facts: int
    before: Metrics
    after: Metrics
    intervals: dict[str, Intervals]
    rephrasing: RephrasingTotals | None
    prompts_left_out: int
    set_aside: list[int]
    seconds: dict[str, float]


def compare(
    before: ModelState,
    after: Iterable[tuple[ModelState, int]],
    facts: Sequence[Fact],
    rephrasings: pl.DataFrame,
    text: Text,
    settings: EvaluationSettings,
) -> tuple[Report, pl.DataFrame]:
    """The figures, with no seconds yet, and a row for each fact.

    Each edited state comes with the number of facts that it is scored on, in order. Several states share out the
    documents as they do the facts, so that the text is still read once.
    """
    others = prompts_in(read_rephrasings(Path(settings.exclude))) if settings.exclude else []
    facts, left_out = without_seen(with_old_answers(before, facts), prompts_in(rephrasings) + others)
    generating = {fact.row for fact in evenly([f for f in facts if f.generation_prompts], settings.generation_facts)}
    drift_text = take_tokens(iter(text), settings.drift_tokens, set())
    ahead(lambda: (_case_tasks(before, facts, generating, settings), perplexity_task(before, text)))
    parts, perplexities, drifts, start = [], [], [], 0
    for state, count in after:
        parts.append(_cases(state, facts[start : start + count], generating, settings))
        if documents := _share(text, start, start + count, len(facts)):
            perplexities.append(
                (number_of(perplexity_task(state, documents)), sum(map(len, documents)) - len(documents))
            )
        if documents := _share(drift_text, start, start + count, len(facts)):
            drifts.append((number_of(drift_task(before, state, documents)), sum(map(len, documents))))
        start += count
    unedited = _cases(before, facts, generating, settings)
    predicted, read = (sum(tokens for _, tokens in each) for each in (perplexities, drifts))
    cases = {"before": beside_unedited(unedited, unedited), "after": beside_unedited(pl.concat(parts), unedited)}
    report = Report(
        facts=len(facts),
        before=summarise(cases["before"], perplexity=number_of(perplexity_task(before, text)), kl_drift=0),
        after=summarise(
            cases["after"],
            perplexity=math.prod(value ** (tokens / predicted) for value, tokens in perplexities),
            kl_drift=sum(value * (tokens / read) for value, tokens in drifts),
        ),
        intervals={when: intervals(table) for when, table in cases.items()},
        rephrasing=totals(rephrasings) if len(rephrasings) else None,
        prompts_left_out=left_out,
        set_aside=[],
        seconds={},
    )
    columns = [table.select(pl.all().name.suffix(f"_{when}")) for when, table in cases.items()]
    names = facts_table(facts).select("row", "prompt", "subject", "target", "old_answer")
    return report, names.hstack(columns[0]).hstack(columns[1])


def write_figures(out: Path, report: Report, cases: pl.DataFrame, seconds: dict[str, float]) -> None:
    stages = ("statistics", "rephrase", "edit", "evaluate")
    report["seconds"] = {stage: round(seconds.get(stage, 0.0), 2) for stage in stages}
    write_table(out / CASES_FILE, cases)
    write_json(out / METRICS_FILE, report)


def with_rounds(cases: pl.DataFrame, sizes: Sequence[int]) -> pl.DataFrame:
    return cases.insert_column(1, pl.Series("round", round_numbers(sizes), pl.Int64))


def round_numbers(sizes: Sequence[int]) -> list[int]:
    """Each fact's round."""
    return [number for number, size in enumerate(sizes, start=1) for _ in range(size)]


def _share(text: Text, start: int, end: int, facts: int) -> Text:
    return text[start * len(text) // facts : end * len(text) // facts] if facts else text


def _batches(facts: Sequence[Fact]) -> list[Sequence[Fact]]:
    return [facts[start : start + _FACTS_PER_TASK] for start in range(0, len(facts), _FACTS_PER_TASK)]


def with_old_answers(unedited: ModelState, facts: Sequence[Fact]) -> list[Fact]:
    batches = _batches(list(filter(lacks_old_answer, facts)))
    answers = (answer for some in batches for answer in table_of(old_answers_task(unedited, some))["answer"])
    return [with_old_answer(fact, next(answers)) if lacks_old_answer(fact) else fact for fact in facts]


def _case_tasks(
    state: ModelState, facts: Sequence[Fact], generating: Set[int], settings: EvaluationSettings
) -> tuple[list[Entry], list[Entry], list[Entry]]:
    chosen = [fact for fact in facts if fact.row in generating]
    asked = list(filter(chat_messages, facts)) if state.model.tokenizer.chat_template else []
    return (
        [cases_task(state, some) for some in _batches(facts) or [[]]],
        [generation_task(state, some, settings.references) for some in _batches(chosen)],
        [chat_task(state, some) for some in _batches(asked)],
    )


def _cases(
    state: ModelState, facts: Sequence[Fact], generating: Set[int], settings: EvaluationSettings
) -> pl.DataFrame:
    scored, generated, chats = together(lambda: _case_tasks(state, facts, generating, settings))
    scores = pl.concat(map(table_of, scored)).with_columns(pl.Series("row", [fact.row for fact in facts], pl.Int64))
    for schema, entries in ((GENERATION_SCHEMA, generated), (CHAT_SCHEMA, chats)):
        table = pl.concat([pl.DataFrame(schema=schema), *map(table_of, entries)])
        scores = scores.join(table, "row", "left", maintain_order="left")
    return scores.drop("row")
