"""Finding a prompt's subject from its words alone. The edit is made at the subject's last token."""

import re

from factwright.facts.wording import FUNCTION_WORDS, UNSPACED, as_spelled_in, find_phrase

_WORD = re.compile(r"\w+(?:[-.&'’](?!s\b)\w+)*")
_QUOTED = re.compile(r'["“«「《]([^"”»」》]+)["”»」》]')
# In Chinese and Japanese the subject comes first, and one of these follows it.
_PARTICLE = re.compile("的|是|位于|位於|在|は|の|が")
_JOINERS = frozenset(
    ("of", "the", "de", "del", "della", "di", "da", "du", "la", "le", "van", "von", "der", "al", "bin")
)
_OPENERS = FUNCTION_WORDS | {"name", "tell", "list", "give", "why", "under", "during", "after", "many", "much", "me"}


def find_or_infer(prompt: str, subject: str | None) -> tuple[int, int]:
    """Where the subject starts and ends: as given, in another case, nearly as given, or else inferred."""
    if subject:
        for any_case in (False, True):
            if (start := find_phrase(prompt, subject, any_case)) is not None:
                return start, start + len(subject)
        if (start := prompt.find(spelled := as_spelled_in(prompt, subject))) >= 0:
            return start, start + len(spelled)
    return _infer(prompt)


def _infer(prompt: str) -> tuple[int, int]:
    """What is quoted; or the longest name, the last of equals; or the last word that means something."""
    if quoted := _QUOTED.search(prompt):
        return quoted.span(1)
    if re.search(f"[{UNSPACED}]", prompt) and (particle := _PARTICLE.search(prompt, 1)):
        return 0, len(prompt[: particle.start()].rstrip())
    words = list(_WORD.finditer(prompt))
    if not words:
        raise ValueError(f"the prompt {prompt!r} has no words. Write the words that lead to the answer")
    names: list[list[re.Match[str]]] = []
    for word in words:
        before, text = prompt[: word.start()].rstrip(), word[0]
        opens = (not before or before[-1] in "?!:" or text == "I") and text.casefold() in _OPENERS | {"i"}
        between = prompt[names[-1][-1].end() : word.start()] if names else "?"
        role = between == " of " and names[-1][-1][0].isupper()  # As in "CEO of".
        follows = set(between.replace(".", " ").split()) <= _JOINERS and not role
        if (text != text.lower() and not opens) or (text[0].isdigit() and follows and between.isspace()):
            if follows:
                names[-1].append(word)
            else:
                names.append([word])
    if names:
        name = max(reversed(names), key=len)
        return name[0].start(), name[-1].end()
    return ([word for word in words if word[0].casefold() not in _OPENERS] or words)[-1].span()
