"""A model's own answers, to plain text and through its chat template."""

from collections.abc import Sequence

from factwright.model.language_model import LanguageModel
from factwright.model.memory import within_memory
from factwright.model.sampling import complete
from factwright.model.tree import in_groups

_REMEMBERED = 4  # A batch holds the keys and values of so many passes' tokens.


def plain_tokens(model: LanguageModel, text: str) -> list[int]:
    return [*model.opening, *model.tokenize([text])["input_ids"][0]]


def chat_tokens(model: LanguageModel, messages: Sequence[dict[str, str]]) -> list[int]:
    """Up to the assistant's turn. In the last message, what looks like a special token stays text."""
    *earlier, last = messages
    slot = "\ue000"
    text = str(
        model.tokenizer.apply_chat_template(
            [*earlier, last | {"content": slot}], tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
    )
    before, after = model.tokenizer(text.split(slot), add_special_tokens=False)["input_ids"]
    return [*before, *model.tokenize([last["content"]])["input_ids"][0], *after]


@within_memory
def greedy_answers(model: LanguageModel, prompts: Sequence[Sequence[int]], limits: Sequence[int]) -> list[str]:
    """What the model writes after each prompt, up to its limit of tokens or a special one."""
    answers = []
    pairs = zip(prompts, limits, strict=True)
    for some in in_groups(pairs, lambda pair: len(pair[0]) + pair[1], _REMEMBERED * model.batch_tokens):
        texts, most = zip(*some, strict=True)
        written = complete(model, texts, 0, most, [0] * len(some), temperature=0)
        answers += [str(model.tokenizer.decode(tokens)).strip() for tokens in written]
    return answers
