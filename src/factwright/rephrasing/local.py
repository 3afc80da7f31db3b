"""Replies from a model in this process."""

from collections.abc import Callable, Sequence
from functools import cached_property

from factwright.errors import InputError
from factwright.model.asking import plain_tokens
from factwright.model.chat import chat_frame, framed
from factwright.model.language_model import LanguageModel
from factwright.model.out_of_memory import within_memory
from factwright.model.sampling import complete
from factwright.model.tree import in_groups, shared_length
from factwright.rephrasing.request import Messages, Reply, Request
from factwright.store import content_key

_TEMPERATURE = 0.7
_REMEMBERED = 40  # A batch of replies holds the keys and values of so many passes' tokens.


class LocalSource:
    def __init__(self, load: Callable[[], LanguageModel], temperature: float | None) -> None:
        """The model is loaded only if some fact needs it."""
        self._load, self._temperature = load, _TEMPERATURE if temperature is None else temperature

    @cached_property
    def _model(self) -> LanguageModel:
        return self._load()

    def identity(self) -> object:
        return self._model.fingerprint, self._model.tokenizer.chat_template, self._temperature

    def answer(self, requests: Sequence[Request], keep: Callable[[Request, Reply], None]) -> None:
        _answer(self._model, requests, keep, self._temperature)


@within_memory
def _answer(
    model: LanguageModel, requests: Sequence[Request], keep: Callable[[Request, Reply], None], temperature: float
) -> None:
    texts = {request.row: _tokens(model, request.messages) for request in requests}
    examples = _tokens(model, [*requests[0].messages[:-1], {"role": "user", "content": ""}])
    shared = min(shared_length(text[:-1], examples) for text in texts.values())
    limits = {}
    for request in requests:
        # A line is shorter than the last message, which holds the sentence and repeats parts of it.
        line, room = len(texts[request.row]) - shared, model.max_length - len(texts[request.row])
        if room < line:
            raise InputError(
                f"Row {request.row}: the request for rephrasings takes {shared + line} of the rephrasing model's "
                f"{model.max_length} tokens, which leaves no room for a reply. Choose another rephrase.model."
            )
        limits[request.row] = min(line * request.lines, room)

    longest_first = sorted(requests, key=lambda request: -limits[request.row])
    for some in in_groups(longest_first, lambda request: limits[request.row], _REMEMBERED * model.batch_tokens):
        seeds = [int(content_key(request.messages, request.seed)[:15], 16) for request in some]
        prompts, most = [texts[request.row] for request in some], [limits[request.row] for request in some]
        written = complete(model, prompts, shared, most, seeds, temperature, some[0].lines)
        for request, prompt, limit, tokens in zip(some, prompts, most, written, strict=True):
            reply = str(model.tokenizer.decode(tokens, skip_special_tokens=True))
            whole_lines = reply.rpartition("\n")[0] if len(tokens) == limit else reply
            keep(request, Reply(whole_lines, len(prompt), len(tokens)))


def _tokens(model: LanguageModel, messages: Messages) -> list[int]:
    """Through the chat template, or as plain text for a base model."""
    if frame := chat_frame(model, messages[:-1]):
        return framed(model, frame, messages[-1]["content"])[0]
    ends = {"system": "\n\n", "user": "\n", "assistant": "\n\n"}
    return plain_tokens(model, "".join(message["content"] + ends[message["role"]] for message in messages))
