"""From a line of a reply to a prompt for each fact that shares it, or the reason why not."""

import re
from collections.abc import Collection

from factwright.facts.record import Edit
from factwright.facts.wording import FUNCTION_WORDS, find_phrase, words

_LIST_MARK = re.compile(r"\s*(?:\(?\d{1,3}[.):]|[-*•])\s+")
_NEGATION = re.compile(r"\b(?:not|no|never|neither|nor|without)\b|n['’]t\b", re.IGNORECASE)
_NAME_OR_NUMBER = re.compile(r"(?<=[\s(\"“])(?:[A-Z]\w*|\d+)")
_ARTICLE = re.compile(r"(?<= )an?$")
_SPARE_CHARACTERS = 80


class Unusable(ValueError):
    """Its message is the reason, as the table of rephrasings shows it."""


def reply_lines(text: str) -> list[str]:
    """Without list marks, bold type or a reasoning model's thoughts."""
    lines = text.rpartition("</think>")[2].replace("**", "").splitlines()
    return [line[mark.end() if (mark := _LIST_MARK.match(line)) else 0 :].strip() for line in lines if line.strip()]


def prompt_from(line: str, asked: Edit, edit: Edit, spare_words: int) -> str:
    """The prompt for `edit` in a line that rewords the fact `asked`."""
    if line[:1] in '"“' and line[-1:] in '"”':
        line = line[1:-1]
    subject = " ".join(asked.subject.split())
    start = find_phrase(line, subject, any_case=True)
    if start is None:
        raise Unusable("changes the subject")
    before, rest = line[:start], line[start + len(subject) :]
    answer = re.escape(" ".join(asked.target.split()).rstrip("."))
    # An aside after a comma, as in "Helsinki, Finland", can go without changing what the rest says.
    ending = re.search(rf"\s{answer}(?:[.!]*$|, )", rest, re.IGNORECASE)
    if not ending:
        raise Unusable("does not end with the answer")
    after = rest[: ending.start()].rstrip()
    frame, original = f"{before}…{after}", asked.frame("…")
    if find_phrase(after, subject, any_case=True) is not None:
        raise Unusable("repeats the subject")
    if find_phrase(frame, asked.target, any_case=True) is not None:
        raise Unusable("gives the answer away")
    if set(_NAME_OR_NUMBER.findall(frame)) - set(re.findall(r"\w+", original)):
        raise Unusable("adds a name or a number")
    if bool(_NEGATION.search(frame)) != bool(_NEGATION.search(original)):
        raise Unusable("negates the fact")
    if len(frame) > 2 * len(original) + _SPARE_CHARACTERS:
        raise Unusable("is too long")
    # Rewording swaps words. A small model that adds some describes the subject, often wrongly: "the famous doctor".
    if _content_words(frame) > _content_words(original) + spare_words:
        raise Unusable("says more than the prompt")
    return before + edit.subject + (after if edit.target == asked.target else _fitted(after, edit))


def _content_words(text: str) -> int:
    return sum(word not in FUNCTION_WORDS for word in words(text))


def _fitted(ending: str, edit: Edit) -> str:
    """With an article that suits this fact's answer, where the line was written for another's."""
    if edit.target[0].isupper() and not edit.prompt.endswith(" the"):
        ending = ending.removesuffix(" the")
    return _ARTICLE.sub("an" if edit.target[0].lower() in "aeiou" else "a", ending)


def check_prompt(prompt: str, edit: Edit, earlier: Collection[str]) -> None:
    """What every rephrasing must pass, a user's own included."""
    frame = prompt.replace(edit.subject, "…")
    if not words(frame):
        raise Unusable("is the subject alone")
    if find_phrase(frame, edit.target, any_case=True) is not None:
        raise Unusable("gives the answer away")
    if words(prompt) == words(edit.prompt):
        raise Unusable("echoes the prompt")
    if words(prompt) in map(words, earlier):
        raise Unusable("is a duplicate")
