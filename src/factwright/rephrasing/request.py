"""What a language model is asked, wherever it runs, and what comes back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from factwright.facts.record import Edit

Messages = list[dict[str, str]]

_INSTRUCTION = (
    "You reword sentences. Each rewording says the same as the original, no more and no less, even where the "
    "original is false. It keeps the name exactly and ends with the same last words. Reply with a numbered list."
)
# The subject, the prompt, the answer, and prompts that mean the same. None of these relations is in the public
# test sets, so the examples give away no test prompt.
_EXAMPLES = (
    (
        "Anna Berg",
        "{} is married to",
        "Tom Reed",
        (
            "{} is the spouse of",
            "The person {} married is",
            "{} got married to",
            "The spouse of {} is",
            "{} shares a marriage with",
            "{} is wedded to",
        ),
    ),
    (
        "Zarnak",
        "{}, made of",
        "copper",
        (
            "{} is made out of",
            "The material of {} is",
            "{} consists of",
            "{}, which is made from",
            "{} is composed of",
            "The material used in {} is",
        ),
    ),
    (
        "Old Mill",
        "How tall is Old Mill?",
        "40 metres",
        (
            "What is the height of {}?",
            "{} has a height of",
            "How high is {}?",
            "The height of {} is",
            "{} stands as tall as",
            "{} reaches a height of",
        ),
    ),
    (
        "Veloria",
        "The currency of {} is the",
        "dinar",
        (
            "{} uses as its currency the",
            "The money used in {} is the",
            "In {}, people pay with the",
            "{}'s currency is the",
            "The legal tender of {} is the",
            "{} has a currency called the",
        ),
    ),
)
LEAST_LINES = 6


@dataclass(frozen=True)
class Request:
    row: int
    """The fact that stands in the request for all that share its prompt."""
    messages: Messages
    lines: int
    seed: int


@dataclass(frozen=True)
class Reply:
    text: str
    input_tokens: int
    output_tokens: int


class Source(Protocol):
    def identity(self) -> object:
        """All that the replies depend on besides the requests, as JSON values."""

    def answer(self, requests: Sequence[Request], keep: Callable[[Request, Reply], None]) -> None:
        """Give each reply to `keep` as it arrives. The requests differ only in their last message."""


def request_for(row: int, edit: Edit, count: int, attempt: int, seed: int) -> Request:
    """Each attempt shows the examples in another order, so that even a server that never samples replies anew."""

    def ask(subject: str, prompt: str, answer: str, lines: int) -> dict[str, str]:
        sentence = " ".join(f"{prompt} {answer}.".split())
        return {
            "role": "user",
            "content": f'Reword in {lines} ways, keeping "{subject}" and ending with "{answer}":\n{sentence}',
        }

    messages = [{"role": "system", "content": _INSTRUCTION}]
    for index in range(len(_EXAMPLES)):
        subject, prompt, answer, others = _EXAMPLES[(index + attempt) % len(_EXAMPLES)]
        listed = (f"{number}. {other.format(subject)} {answer}." for number, other in enumerate(others, start=1))
        messages.append(ask(subject, prompt.format(subject), answer, len(others)))
        messages.append({"role": "assistant", "content": "\n".join(listed)})
    lines = max(count + 1, LEAST_LINES)
    return Request(row, [*messages, ask(edit.subject, edit.prompt, edit.target, lines)], lines, seed + attempt)
