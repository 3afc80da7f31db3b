"""What people call the columns of a table of facts."""

import re
from collections.abc import Iterable

# Where a table has several of a field's names, the first listed is taken: "new answer" before "answer".
_NAMES = {
    "prompt": "prompt question query input src sentence",
    "target": "targetnew newanswer correctanswer correctedanswer correction newtarget target answer",
    "subject": "subject entity",
    "old_answer": "oldanswer targettrue groundtruth wronganswer originalanswer previousanswer currentanswer",
    "paraphrases": "paraphrases paraphrase paraphraseprompts rephraseprompt rephrase",
    "rephrasings": "rephrasings rephrasing",
    "neighbour": "neighbourprompt neighborprompt localityprompt",
    "neighbour_answer": "neighbouranswer neighboranswer localityanswer localitygroundtruth",
    "locality": "locality",
    "portability": "portability",
}
REQUIRED = ("prompt", "target")


def plain_name(name: object) -> str:
    """Case, spaces and punctuation make no difference."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def fields_among(names: Iterable[object]) -> dict[str, str]:
    """For each field that these names give, the plain name that gives it."""
    present = set(map(plain_name, names))
    found = {field: [name for name in known.split() if name in present] for field, known in _NAMES.items()}
    return {field: matches[0] for field, matches in found.items() if matches}
