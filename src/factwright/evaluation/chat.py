"""Whether a chat model gives the new answer when it is asked through its template, and replies freely."""

from collections.abc import Sequence
from itertools import islice
from statistics import fmean

import polars as pl

from factwright.facts.record import Fact
from factwright.facts.wording import find_phrase, is_question
from factwright.model.asking import greedy_answers
from factwright.model.chat import chat_frame, framed
from factwright.model.language_model import LanguageModel

CHAT_SCHEMA = pl.Schema(
    {
        "row": pl.Int64(),
        "chat_accuracy": pl.Float64(),
        "chat_paraphrase_accuracy": pl.Float64(),
        "chat_reply": pl.String(),
    }
)
# A reply may repeat the message before it answers, and say so many tokens more.
_SPARE_TOKENS = 8


def chat_messages(fact: Fact) -> list[str]:
    """The prompt and the paraphrases, less those that are not questions."""
    return list(filter(is_question, (fact.edit.prompt, *fact.paraphrases)))


def score_chat(model: LanguageModel, facts: Sequence[Fact]) -> pl.DataFrame:
    """A row for each fact, which must have such messages."""
    frame = chat_frame(model) or ("", "")
    pairs = [(message, fact.edit.target) for fact in facts for message in chat_messages(fact)]
    prompts = [framed(model, frame, message)[0][: model.max_length - 1] for message, _ in pairs]
    lengths = map(len, model.tokenize([" ".join(pair) for pair in pairs])["input_ids"])
    limits = [min(n + _SPARE_TOKENS, model.max_length - len(each)) for n, each in zip(lengths, prompts, strict=True)]
    replies, rows = iter(greedy_answers(model, prompts, limits)), []
    for fact in facts:
        said = list(islice(replies, len(chat_messages(fact))))
        right = [100.0 * (find_phrase(reply, fact.edit.target, any_case=True) is not None) for reply in said]
        own, reply = (right.pop(0), said[0]) if is_question(fact.edit.prompt) else (None, None)
        rows.append((fact.row, own, fmean(right) if right else None, reply))
    return pl.DataFrame(rows, CHAT_SCHEMA, orient="row")
