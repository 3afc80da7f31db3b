"""Replies from a model in this process."""

from collections.abc import Callable, Sequence
from functools import cached_property

from factwright.errors import InputError
from factwright.model.language_model import LanguageModel
from factwright.model.sampling import complete
from factwright.model.tree import shared_length
from factwright.rephrasing.request import Messages, Reply, Request
from factwright.store import content_key

_TEMPERATURE = 0.7
_BATCH = 128  # Requests in a pass: the most that a killed run loses.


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
        model = self._model
        for first in range(0, len(requests), _BATCH):
            some = requests[first : first + _BATCH]
            texts = [self._tokens(request.messages) for request in some]
            shared = min(shared_length(text[:-1], self._tokens(some[0].messages[:-1])) for text in texts)
            for request, text in zip(some, texts, strict=True):
                if 2 * len(text) - shared > model.max_length:
                    raise InputError(
                        f"Row {request.row}: the request for rephrasings takes {len(text)} of the rephrasing model's "
                        f"{model.max_length} tokens, which leaves no room for a reply. Choose another rephrase.model."
                    )
            # A line is about as long as the sentence, which is about half of the last message.
            limits = [
                min((len(text) - shared) * request.lines, model.max_length - len(text))
                for request, text in zip(some, texts, strict=True)
            ]
            written = complete(
                model,
                texts,
                shared,
                limits,
                [int(content_key(request.messages, request.seed)[:15], 16) for request in some],
                self._temperature,
                some[0].lines,
            )
            for request, text, limit, tokens in zip(some, texts, limits, written, strict=True):
                reply = str(model.tokenizer.decode(tokens, skip_special_tokens=True))
                whole_lines = reply.rpartition("\n")[0] if len(tokens) == limit else reply
                keep(request, Reply(whole_lines, len(text), len(tokens)))

    def _tokens(self, messages: Messages) -> list[int]:
        """Through the chat template, or as plain text for a base model. Only the template may give special tokens."""
        model = self._model
        if not model.tokenizer.chat_template:
            ends = {"system": "\n\n", "user": "\n", "assistant": "\n\n"}
            text = "".join(message["content"] + ends[message["role"]] for message in messages)
            return [*model.opening, *model.tokenize([text])["input_ids"][0]]
        *earlier, last = messages
        slot = "\ue000"
        text = str(
            model.tokenizer.apply_chat_template(
                [*earlier, last | {"content": slot}], tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        )
        before, after = model.tokenizer(text.split(slot), add_special_tokens=False)["input_ids"]
        return [*before, *model.tokenize([last["content"]])["input_ids"][0], *after]
