"""What can be known to fail before any long work."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from transformers import PreTrainedConfig

from factwright.editing.guard import answered, question_texts, questions_to_keep
from factwright.errors import InputError
from factwright.evaluation.cases import questions
from factwright.evaluation.references import reference_files
from factwright.facts.questions import read_questions
from factwright.facts.record import Fact
from factwright.model.asking import greedy_answers
from factwright.model.chat import chat_frame, framed
from factwright.model.language_model import LanguageModel
from factwright.model.loading import load_config
from factwright.model.prompting import CONTEXT_SHARE
from factwright.model.structure import shape_of
from factwright.model.tokens import Continuation, encode_answers
from factwright.rephrasing.table import read_rephrasings
from factwright.settings.parsing import fit_to_shape
from factwright.settings.presets import NAMED_CORPORA
from factwright.settings.schema import GuardSettings, Settings
from factwright.statistics.documents import corpus_files
from factwright.statistics.imported import find_npz

# Room for a sampled prefix: ten tokens and a full stop, which may grow when tokenised again.
_PREFIX_ROOM = 16


def fit_to_model(settings: Settings, config: PreTrainedConfig | None = None) -> Settings:
    """The settings with their model's defaults, once the files and layers that they name are known to be there.

    No weights are read. `config` is that of a model already in memory.
    """
    for source in (settings.corpus.source, settings.corpus.heldout):
        if source and source not in NAMED_CORPORA:
            corpus_files(source)
    if settings.evaluation.exclude:
        read_rephrasings(Path(settings.evaluation.exclude))
    if settings.guard.questions:
        read_questions(settings.guard.questions)
    shape = shape_of(config or load_config(settings.model))
    settings = fit_to_shape(settings, shape)
    # After the last block no attention is left to carry the subject's state to the answer.
    if (highest := max(settings.layers)) >= shape.depth - 1:
        raise InputError(
            f"layers: {highest} is out of range. {settings.model.name} has blocks 0 to {shape.depth - 1}, and "
            f"an edit in the last cannot reach the answer; choose from 0 to {shape.depth - 2}."
        )
    if settings.corpus.moments:
        for layer in settings.solved_layers:
            find_npz(settings.corpus.moments, layer)
    if settings.evaluation.references and settings.evaluation.generation_facts:
        reference_files(settings.evaluation.references)
    return settings


def check_facts(model: LanguageModel, facts: Sequence[Fact], settings: Settings) -> None:
    """Every sentence of every fact must fit the model."""
    check_rephrasings(model, [(fact, (fact.edit.prompt, *fact.rephrasings)) for fact in facts], settings)
    room = 0 if settings.changes_weights else math.ceil(CONTEXT_SHARE * model.max_length)
    for fact in facts:
        where, asked = f"{settings.facts.source}, row {fact.row}", encode_answers(model, questions(fact))
        _check_length(model, asked, room, where)
        if len(asked[0].prompt) < 2:
            raise InputError(
                f"{where}: the prompt {fact.edit.prompt!r} is a single token, which cannot carry an edit. "
                "Add the words that lead to the answer."
            )


def check_rephrasings(model: LanguageModel, wordings: Iterable[tuple[Fact, Sequence[str]]], settings: Settings) -> None:
    """The prompts through which a fact is written must fit the model after a prefix, and in a chat."""
    prefixes = settings.contexts.prefixes
    room = _PREFIX_ROOM if prefixes is None else max(map(len, model.tokenize(["", *prefixes])["input_ids"]))
    if frame := chat_frame(model):
        room = max(room, len(framed(model, frame, "")[0]) + 3)
    for fact, prompts in wordings:
        if prompts:
            texts = encode_answers(model, [(prompt, fact.edit.target) for prompt in prompts])
            _check_length(model, texts, room, f"{settings.facts.source}, row {fact.row}")


def check_questions(model: LanguageModel, settings: GuardSettings) -> None:
    """The model must know the answers that the guard is to keep."""
    source, asked = settings.questions, questions_to_keep(settings)
    for question, text in zip(asked, question_texts(model, asked), strict=True):
        _check_length(model, [text], 0, f"{source}, row {question.row}")
    if wrong := [question for question, right in zip(asked, answered(model, asked), strict=True) if not right]:
        first, others = wrong[0], ", ".join(str(question.row) for question in wrong[1:21])
        (text,) = question_texts(model, [first])
        (given,) = greedy_answers(model, [text.prompt], [len(text.answer)])
        raise InputError(
            f"{source}, row {first.row}: the unedited model does not answer {first.prompt!r} with {first.answer!r} "
            f"but with {given!r}, so the guard cannot keep that answer. Reword the question or take it out."
            + (f" Other such rows: {others}." if others else "")
        )


def _check_length(model: LanguageModel, texts: Sequence[Continuation], room: int, where: str) -> None:
    if (longest := max(len(text.inputs) for text in texts) + room) > model.max_length:
        raise InputError(
            f"{where}: a prompt with its prefix and answer takes {longest} tokens, and the model reads "
            f"{model.max_length} at most. Shorten it."
        )
