"""What can be known to fail before any long work."""

from collections.abc import Sequence

from factwright.errors import InputError
from factwright.evaluation.cases import questions
from factwright.facts.record import Fact
from factwright.model.language_model import LanguageModel
from factwright.model.loading import load_config
from factwright.model.tokens import encode_answers
from factwright.settings.presets import NAMED_CORPORA, default_layers
from factwright.settings.schema import Settings
from factwright.statistics.documents import corpus_files

# Room for a sampled prefix: ten tokens and a full stop, which may grow when tokenised again.
_PREFIX_ROOM = 16


def check_sources(settings: Settings) -> None:
    """The corpus is there, and the model has the layers. No weights are read."""
    for source in (settings.corpus.source, settings.corpus.heldout):
        if source and source not in NAMED_CORPORA:
            corpus_files(source)
    choose_layers(settings, load_config(settings.model).num_hidden_layers)


def choose_layers(settings: Settings, depth: int) -> tuple[int, ...]:
    layers = settings.layers or default_layers(depth)
    # After the last block no attention is left to carry the subject's state to the answer.
    if layers[-1] >= depth - 1:
        raise InputError(
            f"layers: {layers[-1]} is out of range. {settings.model.name} has blocks 0 to {depth - 1}, and "
            f"an edit in the last cannot reach the answer; choose from 0 to {depth - 2}."
        )
    return layers


def check_facts(model: LanguageModel, facts: Sequence[Fact], settings: Settings) -> None:
    """Every sentence of every fact must fit the model."""
    prefixes = settings.contexts.prefixes
    room = _PREFIX_ROOM if prefixes is None else max(map(len, model.tokenize(["", *prefixes])["input_ids"]))
    for fact in facts:
        texts = encode_answers(model, questions(fact))
        where = f"{settings.facts.source}, row {fact.row}"
        longest = max(len(texts[0].inputs) + room, *(len(text.inputs) for text in texts))
        if longest > model.max_length:
            raise InputError(
                f"{where}: a prompt with its prefix and answer takes {longest} tokens, and the model reads "
                f"{model.max_length} at most. Shorten it."
            )
        if len(texts[0].prompt) < 2:
            raise InputError(
                f"{where}: the prompt {fact.edit.prompt!r} is a single token, which cannot carry an edit. "
                "Add the words that lead to the answer."
            )
