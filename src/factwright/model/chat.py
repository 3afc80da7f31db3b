"""Messages as a model's chat template sets them."""

import re
from collections.abc import Sequence
from datetime import date

from factwright.model.language_model import LanguageModel

Message = dict[str, str]

_SLOT = "\ue000"
# Some templates print today's date, and a run must not depend on its day.
_TODAY, _DAY = re.compile(r"""strftime_now\((["'])(.*?)\1\)"""), date(2025, 1, 1)


def chat_frame(model: LanguageModel, earlier: Sequence[Message] = ()) -> tuple[str, str] | None:
    """The text before the user's message, and from there to the assistant's reply. None for a base model."""
    if not model.tokenizer.chat_template:
        return None
    before, _, after = _rendered(model, [*earlier, {"role": "user", "content": _SLOT}], True).rpartition(_SLOT)
    return before, after


def end_of_turn(model: LanguageModel) -> list[int]:
    """The special token that closes a reply, if the template has one."""
    chat = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _SLOT}]
    after = model.tokenizer(_rendered(model, chat, False).rpartition(_SLOT)[2], add_special_tokens=False)["input_ids"]
    return [token for token in after if token in model.special_tokens][:1]


def framed(model: LanguageModel, frame: tuple[str, str], message: str) -> tuple[list[int], list[int]]:
    """The chat's tokens, and where each starts, counted from the message's first character.

    They are tokenised as one text, as transformers does it, but what looks like a special token in the message
    stays text.
    """
    before, after = frame
    encoded = model.tokenizer(before + message + after, add_special_tokens=False, return_offsets_mapping=True)
    tokens: list[int] = []
    starts: list[int] = []
    for token, (start, end) in zip(encoded["input_ids"], encoded["offset_mapping"], strict=True):
        start, end = start - len(before), end - len(before)
        typed = token in model.special_tokens and start >= 0 and end <= len(message)
        parts = model.tokenize([message[start:end]])["input_ids"][0] if typed else [token]
        tokens += parts
        starts += [start] * len(parts)
    return tokens, starts


def _rendered(model: LanguageModel, messages: list[Message], reply_follows: bool) -> str:
    template = _TODAY.sub(lambda call: repr(_DAY.strftime(call[2])), model.tokenizer.get_chat_template())
    return str(
        model.tokenizer.apply_chat_template(
            messages, chat_template=template, tokenize=False, add_generation_prompt=reply_follows, enable_thinking=False
        )
    )
