"""Finding one text in another, and telling when two prompts are the same."""

import re
from difflib import get_close_matches

_LONGEST_NAME = 100  # Characters; matching is quadratic in them.
UNSPACED = r"\u3000-\u9fff\uff00-\uffef"  # Chinese and Japanese, with their punctuation.
FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an the this that these those it its he his him she her they their them s one who whom whose which what "
        "where when how is are was were be been being am has have had do does did can could will would may and or "
        "as at by for from in inside into of on out to up with within",
    )
)


def spaced(prompt: str, answer: str) -> str:
    """The answer as it follows the prompt: after a space, unless the prompt's script has none."""
    return answer if re.match(f"[{UNSPACED}]", prompt[-1:]) else f" {answer}"


def is_question(prompt: str) -> bool:
    """By its mark or, where that was not typed, by its first word. Anything else is a sentence to complete."""
    if prompt.endswith(("?", "\uff1f", "\u061f")):
        return True
    # Not a title such as "What Women Want", nor a clause such as "When in Rome, people speak".
    asks = re.match(r"(?i:who|whom|whose|what|which|where|when|why|how)(['’]s)? [a-z]", prompt)
    return bool(asks) and not re.search(r"[?,] ", prompt)


def with_full_stop(answer: str) -> str:
    return answer + "." if re.match(rf"[^\W{UNSPACED}]", answer[-1]) else answer


def find_phrase(text: str, phrase: str, any_case: bool = False) -> int | None:
    """Where the phrase first stands as whole words: not the 'Mali' of 'Malian'. Chinese and Japanese have no spaces."""
    letter = rf"[^\W{UNSPACED}]"
    found = re.search(rf"(?<!{letter}){re.escape(phrase)}(?!{letter})", text, re.IGNORECASE if any_case else 0)
    return found.start() if found else None


def find_subject(prompt: str, subject: str) -> int:
    """Where the subject starts: as whole words if it stands so, and else inside one."""
    start = find_phrase(prompt, subject)
    start = prompt.find(subject) if start is None else start
    if start < 0:
        raise ValueError(f"the subject {subject!r} is not in the prompt {prompt!r}. Spell it the same way in both")
    return start


def as_spelled_in(prompt: str, subject: str) -> str:
    """The subject, or the prompt's words that are nearly it: "Isabella of Coimbra" for "Isabel of Coimbra"."""
    if subject in prompt or len(subject) > _LONGEST_NAME:
        return subject
    spans, most = [word.span() for word in re.finditer(r"\w+", prompt)], len(words(subject))
    runs = [prompt[start:end] for index, (start, _) in enumerate(spans) for _, end in spans[index : index + most]]
    return next(iter(get_close_matches(subject, runs, 1, cutoff=0.7)), subject)


def words(text: str) -> tuple[str, ...]:
    """Prompts that differ only in case, spacing or punctuation have the same words."""
    return tuple(re.findall(r"\w+", text.casefold()))


def printable(text: str) -> str:
    """On one line, and with no character that a terminal would obey."""
    return "".join(each if each.isprintable() or each == "\xa0" else ascii(each)[1:-1] for each in text)
