"""The sentences through which a fact is written, and the token in each that carries the edit."""

from collections.abc import Sequence
from dataclasses import dataclass

from factwright.facts.record import Edit
from factwright.model.language_model import LanguageModel
from factwright.model.sampling import sample
from factwright.model.tokens import Continuation, encode_answers, last_token_positions

# The target's loss and the averaged key read the bare prompt and five prefixed ones, as MEMIT's do.
SENTENCES = 6
_PREFIX_OPENINGS = ("The", "Therefore", "Because", "I", "You")
_PREFIX_TOKENS = 10


@dataclass(frozen=True)
class Sentence:
    text: Continuation
    site: int
    """The position whose state is edited."""

    @property
    def to_site(self) -> tuple[int, ...]:
        return self.text.prompt[: self.site + 1]


@dataclass(frozen=True)
class FactSentences:
    contexts: tuple[Sentence, ...]
    """The bare prompt, then the prompt after each prefix."""
    subject: Sentence
    """The subject alone, with no answer: what follows it should not change."""


def sample_prefixes(model: LanguageModel, count: int, seed: int) -> list[str]:
    """Short sentences from the unedited model. A larger count extends a smaller one."""
    openings = model.tokenize(_PREFIX_OPENINGS)["input_ids"]
    starts = [model.opening + openings[index % len(openings)] for index in range(count)]
    samples = sample(model, starts, len(model.opening) + _PREFIX_TOKENS, seed, top_k=5)
    texts = model.tokenizer.batch_decode(samples, skip_special_tokens=True)
    return [" ".join(text.split()).rstrip(".,") + "." for text in texts]


def build_sentences(model: LanguageModel, edits: Sequence[Edit], prefixes: Sequence[str]) -> list[FactSentences]:
    leads = ["", *(f"{prefix} " for prefix in prefixes)]
    texts = encode_answers(model, [(lead + edit.prompt, edit.target) for edit in edits for lead in leads])
    sites = last_token_positions(
        model, [(lead + edit.prompt, len(lead) + edit.subject_end) for edit in edits for lead in leads]
    )
    # Position 0 is the attention sink: its state is tens of times larger than any other and says little of
    # its token. A subject that ends there is edited at the next token, which has read it.
    sentences = [Sentence(text, max(site, 1)) for text, site in zip(texts, sites, strict=True)]
    built = []
    for index, tokens in enumerate(model.tokenize([edit.subject for edit in edits])["input_ids"]):
        contexts = tuple(sentences[index * len(leads) : (index + 1) * len(leads)])
        subject = (*model.opening, *tokens)
        if len(subject) < 2:
            subject = contexts[0].to_site
        built.append(FactSentences(contexts, Sentence(Continuation(subject, ()), len(subject) - 1)))
    return built
