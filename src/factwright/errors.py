"""The failures that users can act on, each with its exit status."""

import traceback


class FactwrightError(Exception):
    """A failure whose message says what was asked, what failed and what to change."""

    exit_status = 1


class InputError(FactwrightError):
    """Bad input or settings."""

    exit_status = 2


class GuardStopError(FactwrightError):
    """A round would have damaged the model, and was not committed."""

    exit_status = 3


def first_line(error: BaseException) -> str:
    """The gist of a library's exception, to quote in a message of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def full_disk(error: BaseException) -> bool:
    """By its words, since safetensors, polars and SQLite each raise an error of their own."""
    told = "".join(traceback.format_exception(error))
    return any(words in told for words in ("No space left on device", "quota exceeded", "or disk is full"))
