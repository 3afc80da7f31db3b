"""Finding one text in another, and telling when two prompts are the same."""

import re
from difflib import get_close_matches

_LONGEST_NAME = 100  # Characters; matching is quadratic in them.


def find_phrase(text: str, phrase: str, any_case: bool = False) -> int | None:
    """Where the phrase first stands as whole words: not the 'Mali' of 'Malian'. Chinese and Japanese have no spaces."""
    letter = r"[^\W\u3040-\u9fff]"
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
