"""Replies from an OpenAI-compatible server. This is the only code that sends facts anywhere."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai
from pydantic import BaseModel, Field

from factwright.errors import FactwrightError, InputError
from factwright.rephrasing.request import Reply, Request
from factwright.settings.schema import RephraseSettings

KEY_VARIABLE = "OPENAI_API_KEY"
_KEPT = "The replies so far are kept, and the same command goes on from them."


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(BaseModel):
    """The openai package builds its own replies without checking them."""

    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


class EndpointSource:
    def __init__(self, settings: RephraseSettings) -> None:
        self._settings = settings
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a line break or a character that no key has. Set it again.")

    def identity(self) -> object:
        settings = self._settings
        return str(settings.endpoint).rstrip("/"), settings.model, settings.temperature

    def answer(self, requests: Sequence[Request], keep: Callable[[Request, Reply], None]) -> None:
        """After a failure no new request starts, and those under way are still kept."""
        settings, stopped = self._settings, threading.Event()

        def fetch(request: Request) -> None:
            if not stopped.is_set():
                try:
                    keep(request, self._reply(client, request))
                except BaseException:
                    stopped.set()
                    raise

        # A local server takes any key, but the client needs one.
        client = openai.OpenAI(
            base_url=settings.endpoint,
            api_key=self._key or "none",
            timeout=settings.timeout,
            max_retries=settings.retries,
        )
        with client, ThreadPoolExecutor(settings.concurrency) as pool:
            list(pool.map(fetch, requests))

    def _reply(self, client: openai.OpenAI, request: Request) -> Reply:
        """The client retries 429, 5xx and time-outs. This retries what arrives as a success and is none."""
        spent_on_input = spent_on_output = 0
        for _ in range(self._settings.retries + 1):
            try:
                completion = _Completion.model_validate_json(self._post(client, request))
            except ValueError:
                fault, remedy = (
                    "was not a chat completion",
                    "Check that rephrase.endpoint ends as the server's docs say, often in /v1",
                )
                continue
            choice, usage = completion.choices[0], completion.usage or _Usage()
            spent_on_input += usage.prompt_tokens or 0
            spent_on_output += usage.completion_tokens or 0
            text = choice.message.content or ""
            if choice.message.refusal or choice.finish_reason == "content_filter":
                fault, remedy = "was a refusal", "Give that fact its own rephrasings, or choose another rephrase.model"
            elif choice.finish_reason == "length" and not (text := text.rpartition("\n")[0]).strip():
                fault, remedy = "was cut off in its first line", "Raise the server's limit on the length of a reply"
            elif not text.strip():
                fault, remedy = "was empty", "Choose another rephrase.model"
            else:
                return Reply(self._without_key(text), spent_on_input, spent_on_output)
        raise FactwrightError(
            f"Row {request.row}: after {self._settings.retries + 1} tries, the reply from {self._settings.endpoint} "
            f"{fault}. {remedy}. {_KEPT}"
        )

    def _post(self, client: openai.OpenAI, request: Request) -> bytes:
        settings = self._settings
        messages: Any = request.messages
        try:
            # No limit on length is sent, since servers disagree on its name.
            return client.chat.completions.with_raw_response.create(
                model=str(settings.model),
                messages=messages,
                temperature=openai.omit if settings.temperature is None else settings.temperature,
            ).content
        except openai.APIError as error:
            said = " ".join(self._without_key(str(error)).split())[:300].rstrip(".")
            kind: type[FactwrightError] = FactwrightError
            if isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError):
                # What a server says of a key often holds a part of it.
                kind, said, remedy = (
                    InputError,
                    f"status {error.status_code}",
                    f"Set {KEY_VARIABLE} to a key that it accepts",
                )
            elif isinstance(error, openai.RateLimitError):
                remedy = "Check the account's quota, lower rephrase.concurrency or raise rephrase.retries"
            elif isinstance(error, openai.APITimeoutError):
                remedy = "Raise rephrase.timeout, or lower rephrase.concurrency"
            elif isinstance(error, openai.APIStatusError) and error.status_code < 500:
                kind, remedy = InputError, "Check rephrase.endpoint, rephrase.model and rephrase.temperature"
            else:
                remedy = "Check that the server is running at that address"
        # Raised out here, so that no traceback carries the client's error and the key that it may quote.
        raise kind(f"Row {request.row}: {settings.endpoint} gave no rephrasings ({said}). {remedy}. {_KEPT}")

    def _without_key(self, text: str) -> str:
        # A placeholder such as "x" or "none" is no secret, and does stand in ordinary text.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text
