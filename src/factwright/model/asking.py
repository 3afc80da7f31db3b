"""A model's own answers."""

from collections.abc import Sequence

from factwright.model.language_model import LanguageModel
from factwright.model.out_of_memory import within_memory
from factwright.model.sampling import complete
from factwright.model.tree import in_groups, shared_length
from factwright.progress import progress

_REMEMBERED = 8  # A batch holds the keys and values of so many passes' tokens.


def plain_tokens(model: LanguageModel, text: str) -> list[int]:
    return [*model.opening, *model.tokenize([text])["input_ids"][0]]


@within_memory
def greedy_answers(model: LanguageModel, prompts: Sequence[Sequence[int]], limits: Sequence[int]) -> list[str]:
    """What the model writes after each prompt, up to its limit of tokens or a special one."""
    shared = min((shared_length(prompt[:-1], prompts[0]) for prompt in prompts), default=0)
    answers, pairs = [], zip(prompts, limits, strict=True)
    with progress("Asking", len(prompts), "prompts") as bar:
        for some in in_groups(pairs, lambda pair: len(pair[0]) - shared + pair[1], _REMEMBERED * model.batch_tokens):
            texts, most = zip(*some, strict=True)
            written = complete(model, texts, shared, most, [0] * len(some), temperature=0)
            answers += [str(model.tokenizer.decode(tokens)).strip() for tokens in written]
            bar.update(len(some))
    return answers
