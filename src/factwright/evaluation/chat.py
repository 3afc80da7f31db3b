"""Whether a chat model gives the new answer when it is asked through its template, and replies freely."""

from collections.abc import Mapping, Sequence
from itertools import islice
from statistics import fmean

import polars as pl

from factwright.facts.record import Fact
from factwright.facts.wording import find_phrase, is_question
from factwright.model.asking import greedy_answers
from factwright.model.chat import chat_frame, framed
from factwright.model.language_model import LanguageModel
from factwright.model.prompting import Prompter, prompted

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


def score_chat(model: LanguageModel, facts: Sequence[Fact], prompter: Prompter | None = None) -> pl.DataFrame:
    """A row for each fact, which must have such messages."""
    frame = chat_frame(model) or ("", "")
    pairs = [(message, fact.edit.target) for fact in facts for message in chat_messages(fact)]
    lengths = list(map(len, model.tokenize([" ".join(pair) for pair in pairs])["input_ids"]))

    def reply_to(contexts: Mapping[int, str]) -> list[str]:
        prompts = {
            n: framed(model, frame, text + pairs[n][0])[0][: model.max_length - 1] for n, text in contexts.items()
        }
        limits = [min(lengths[n] + _SPARE_TOKENS, model.max_length - len(each)) for n, each in prompts.items()]
        return greedy_answers(model, list(prompts.values()), limits)

    replies, rows = iter(prompted(model, prompter, [message for message, _ in pairs], reply_to)), []
    for fact in facts:
        said = list(islice(replies, len(chat_messages(fact))))
        right = [100.0 * (find_phrase(reply, fact.edit.target, any_case=True) is not None) for reply in said]
        own, reply = (right.pop(0), said[0]) if is_question(fact.edit.prompt) else (None, None)
        rows.append((fact.row, own, fmean(right) if right else None, reply))
    return pl.DataFrame(rows, CHAT_SCHEMA, orient="row")
