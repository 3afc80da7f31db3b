"""ICE (Cohen et al.) and IKE (Zheng et al.): the model is told the new fact, and then asked."""

from collections.abc import Sequence
from itertools import accumulate, cycle

from torch import Tensor

from factwright.baselines.records import Records
from factwright.baselines.retrieval import Encoder, finder, statement
from factwright.facts.record import Edit
from factwright.facts.wording import is_question
from factwright.model.language_model import LanguageModel
from factwright.model.prompting import CONTEXT_SHARE, Prompter

# Of eight demonstrations, one repeats its fact, three ask it in other words, and four ask about something else.
_KINDS = ("update", "retain", "copy", "retain", "update", "retain", "update", "retain")


def ice(encoder: Encoder, edits: Sequence[Edit]) -> Prompter:
    def imagined(edit: Edit) -> str:
        prompt = f'the answer to "{edit.prompt}" is' if is_question(edit.prompt) else edit.prompt
        return f"Imagine that {statement(prompt, edit.target)} "

    nearest = finder(encoder, edits)
    return Prompter(lambda prompts: [imagined(edit) for edit, _ in nearest(prompts)])


def ike(
    model: LanguageModel, encoder: Encoder, records: Records, embeddings: Tensor, count: int, edits: Sequence[Edit]
) -> Prompter:
    """`embeddings` are the records'. Those nearest the fact are shown, the nearest last, as many as fit."""

    def context(edit: Edit) -> str:
        similarity = embeddings @ encoder.embed([edit.prompt])[0]
        chosen = similarity.topk(min(count, len(similarity))).indices.tolist()
        parts = [_told(edit), *(_demonstration(records, *pair) for pair in zip(chosen, cycle(_KINDS)))]
        totals = accumulate(map(len, model.tokenize(parts)["input_ids"]))
        fitting = sum(total <= CONTEXT_SHARE * model.max_length for total in totals)
        return "".join(reversed(parts[:fitting]))

    def contexts(prompts: Sequence[str]) -> list[str]:
        found = [edit for edit, _ in nearest(prompts)]
        built.update({edit: context(edit) for edit in set(found) - built.keys()})
        return [built[edit] for edit in found]

    built: dict[Edit, str] = {}  # A function under `functools.cache` could not be sent to a worker.
    nearest = finder(encoder, edits)
    return Prompter(contexts)


def _told(edit: Edit) -> str:
    return f"New fact: {statement(edit.prompt, edit.target)}\nPrompt: "


def _demonstration(records: Records, index: int, kind: str) -> str:
    record = records.all[index]
    lesson = records.lesson(record, index)
    asked = {
        "copy": (record.prompts[0], lesson.edit.target),
        "update": (record.prompts[-1], lesson.edit.target),
        "retain": (lesson.outside, lesson.outside_answer),
    }
    return f"{_told(lesson.edit)}{statement(*asked[kind])}\n\n"
