"""A fact, split into the part that is written and the prompts that test it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Edit:
    """All that editing may know of a fact. It holds no evaluation prompt."""

    prompt: str
    subject: str
    subject_start: int
    target: str
    rephrasings: tuple[str, ...] = ()
    """Other prompts to write it through, once a recipe has chosen them."""
    old_answer: str | None = None
    """Given only to a recipe that chooses layers by it."""
    group: str | None = None
    """Edits of one group share a shift of their subject's state."""

    @property
    def asked(self) -> str:
        """Equal for the edits that answer one prompt. Case counts, as in "Turkey" and "turkey"."""
        return " ".join(self.prompt.split()).rstrip(" ?:")

    @property
    def subject_end(self) -> int:
        return self.subject_start + len(self.subject)

    def frame(self, subject: str) -> str:
        """The prompt with something else in the subject's place."""
        return self.prompt[: self.subject_start] + subject + self.prompt[self.subject_end :]


@dataclass(frozen=True)
class Neighbour:
    """A prompt about something else, and the answer that it should keep."""

    prompt: str
    answer: str


@dataclass(frozen=True)
class Consequence:
    """A prompt whose answer follows from the new fact."""

    kind: Literal["one_hop", "subject_alias", "inverse_relation"]
    prompt: str
    answer: str


@dataclass(frozen=True)
class Fact:
    row: int
    """The record's place in its file, from 1."""
    edit: Edit
    old_answer: str | None = None
    paraphrases: tuple[str, ...] = ()
    neighbours: tuple[Neighbour, ...] = ()
    scoring: Literal["preference", "tokens"] = "preference"
    """CounterFact asks which of two answers is likelier; zsRE counts the answer's tokens that come out."""
    generation_prompts: tuple[str, ...] = ()
    topic: str | None = None
    """The ids of the relation and the new answer, as `P17/Q419`, under which reference texts are filed."""
    relation: str | None = None
    """The relation's id, which tells apart prompts that read alike, as "{} plays" does for sports and instruments."""
    rephrasings: tuple[str, ...] = ()
    """The user's own, unchecked."""
    consequences: tuple[Consequence, ...] = ()
    subject_inferred: bool = False
    """Whether the file gave no subject, or spelled it otherwise than the prompt does."""

    @property
    def test_prompts(self) -> tuple[str, ...]:
        others = (other.prompt for other in self.neighbours + self.consequences)
        return (*self.paraphrases, *self.generation_prompts, *others)
