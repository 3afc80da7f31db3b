"""The sentences through which a fact is written, and the token in each that carries the edit."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest

from factwright.facts.record import Edit
from factwright.facts.wording import find_subject, is_question, with_full_stop, words
from factwright.model.chat import chat_frame, end_of_turn, framed
from factwright.model.language_model import LanguageModel
from factwright.model.sampling import sample
from factwright.model.tokens import Continuation, encode_answers, last_token_positions
from factwright.settings.presets import SENTENCES
from factwright.settings.schema import Settings

_PREFIX_OPENINGS = ("The", "Therefore", "Because", "I", "You")
_PREFIX_TOKENS, _LEAST_WORDS = 10, 5
# A reply is the hardest to change, and the search must not stop on the strength of the easier sentences.
_CHAT_WEIGHT = 4


@dataclass(frozen=True)
class Sentence:
    text: Continuation
    site: int
    """The position whose state is edited."""
    weight: int = 1
    """How many times its answer counts in the loss."""

    @property
    def to_site(self) -> tuple[int, ...]:
        return self.text.prompt[: self.site + 1]


@dataclass(frozen=True)
class FactSentences:
    contexts: tuple[Sentence, ...]
    """The bare prompt, then the prompt after each prefix, with the rephrasings in between."""
    searched: int
    """How many of them, from the first, the target's loss and the averaged key read."""
    subject: Sentence
    """The subject alone, with no answer: what follows it should not change."""
    group: str | None = None


def prefix_count(settings: Settings) -> int:
    return max(SENTENCES, settings.solve.stacked_keys - settings.rephrase.count) - 1


def prefixes_for(model: LanguageModel, settings: Settings) -> list[str]:
    given = settings.contexts.prefixes
    return sample_prefixes(model, prefix_count(settings), settings.contexts.seed) if given is None else list(given)


def sample_prefixes(model: LanguageModel, count: int, seed: int) -> list[str]:
    """Short sentences from the unedited model. A larger count extends the first five."""
    openings = model.tokenize(_PREFIX_OPENINGS)["input_ids"]
    starts = [model.opening + openings[index % len(openings)] for index in range(count)]
    samples = sample(model, starts, len(model.opening) + _PREFIX_TOKENS, seed, top_k=5)
    texts = model.tokenizer.batch_decode(samples, skip_special_tokens=True)
    prefixes = [" ".join(text.split()).rstrip(".,") + "." for text in texts]
    # `default` reads only the first, and one such as "The A A A." stands for no real text.
    searched = sorted(prefixes[: SENTENCES - 1], key=lambda prefix: len(set(words(prefix))) < _LEAST_WORDS)
    return searched + prefixes[SENTENCES - 1 :]


def build_sentences(
    model: LanguageModel, edits: Sequence[Edit], prefixes: Sequence[str], rephrased: int = 0, chat: bool = False
) -> list[FactSentences]:
    """Each fact gets `rephrased` sentences more. One with fewer rephrasings repeats them, or else its prompt.

    With `chat`, a question to a chat model is set as a message, in place of its first prefixed sentence.
    """
    leads = ["", *(f"{prefix} " for prefix in prefixes)]
    spans = [(edit, *span) for edit in edits for span in _spans(edit, leads, rephrased)]
    texts = encode_answers(model, [(text, edit.target) for edit, text, _ in spans])
    sites = last_token_positions(model, [(text, end) for _, text, end in spans])
    # Position 0 is the attention sink: its state is tens of times larger than any other and says little of
    # its token. A subject that ends there is edited at the next token, which has read it.
    sentences = iter(Sentence(text, max(site, 1)) for text, site in zip(texts, sites, strict=True))
    frame, built = chat_frame(model) if chat else None, []
    for edit, tokens in zip(edits, model.tokenize([edit.subject for edit in edits])["input_ids"], strict=True):
        contexts = list(islice(sentences, len(leads) + rephrased))
        if frame and is_question(edit.prompt):
            contexts[min(1 + bool(rephrased), len(contexts) - 1)] = _in_chat(model, frame, edit)
        subject = (*model.opening, *tokens)
        if len(subject) < 2:
            subject = contexts[0].to_site
        alone = Sentence(Continuation(subject, ()), len(subject) - 1)
        built.append(FactSentences(tuple(contexts), min(len(leads), SENTENCES) + rephrased, alone, edit.group))
    return built


def _in_chat(model: LanguageModel, frame: tuple[str, str], edit: Edit) -> Sentence:
    """The reply ends after the answer, or the model would say it over and over."""
    tokens, starts = framed(model, frame, edit.prompt)
    text = Continuation(
        tuple(tokens), (*model.tokenize([with_full_stop(edit.target)])["input_ids"][0], *end_of_turn(model))
    )
    return Sentence(text, max(sum(start < edit.subject_end for start in starts) - 1, 1), _CHAT_WEIGHT)


def _spans(edit: Edit, leads: Sequence[str], rephrased: int) -> list[tuple[str, int]]:
    """Each sentence, and where its subject ends. Rephrasings alternate with the prompt, so a short search has both."""
    prompt = (edit.prompt, edit.subject_end)
    others = [(text, find_subject(text, edit.subject) + len(edit.subject)) for text in edit.rephrasings] or [prompt]
    common = leads[:SENTENCES]
    # A rephrasing takes the prefix of the sentence after it, with which it then often shares the subject's tokens.
    pairs = zip_longest(
        [(lead, prompt) for lead in common],
        [(common[(index + 1) % len(common)], others[index % len(others)]) for index in range(rephrased)],
    )
    ordered = [each for pair in pairs for each in pair if each] + [(lead, prompt) for lead in leads[SENTENCES:]]
    return [(lead + text, len(lead) + end) for lead, (text, end) in ordered]
