"""Rephrasing through the openai package, against a loopback server that fails in every way."""

import threading
import time
import traceback

import pytest

from factwright.errors import FactwrightError, InputError
from factwright.rephrasing.endpoint import EndpointSource
from factwright.rephrasing.gathering import rephrase
from factwright.settings.parsing import make_settings
from factwright.settings.schema import RephraseSettings
from tests.rewording import completion, handler, reworded

KEY = "sk-test-0123456789abcdef"


def good(request):
    return 200, completion(reworded(request.messages))


def slow(request):
    time.sleep(1.5)
    return good(request)


FAULTS = {
    "429": (lambda _: (429, {"error": {"message": "Slow down"}}), "Slow down.*rephrase.concurrency"),
    "500": (lambda request: (500, {"error": {"message": f"Crashed on {request.key}"}}), "Crashed on .key."),
    "503": (lambda _: (503, b""), "server is running"),
    "time-out": (slow, "rephrase.timeout"),
    "refusal": (lambda _: (200, completion(None, refusal="No")), "was a refusal"),
    "filter": (lambda _: (200, completion("1.", "content_filter")), "was a refusal"),
    "refusal in words": (lambda _: (200, completion("I cannot help.")), 'No fact got.*"I cannot help."'),
    "cut off": (lambda _: (200, completion("1. Leo Tol", "length")), "cut off"),
    "empty": (lambda _: (200, completion(" ")), "was empty"),
    "not JSON": (lambda _: (200, b"<html>"), "not a chat completion"),
    "no choices": (lambda _: (200, {"choices": []}), "not a chat completion"),
    "wrong types": (lambda _: (200, completion(["a"])), "not a chat completion"),
}


@pytest.fixture
def ask(serve, sample_facts, monkeypatch):
    """Rephrase through one server, which answers as `ask.respond` says at the time."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    address = serve(handler(lambda request: (ask.seen.append(request), ask.respond(request))[1]))

    def ask(respond, facts=1, **values):
        ask.respond, ask.seen = respond, []
        settings = RephraseSettings(count=5, endpoint=address, model="any", retries=1, share=False, **values)
        return rephrase(sample_facts[:facts], EndpointSource(settings), settings)

    return ask


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried(ask, fault):
    (result,) = ask(lambda request: (FAULTS[fault][0] if len(ask.seen) == 1 else good)(request), timeout=1)
    assert (len(result.prompts), len(ask.seen)) == (5, 2)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_is_a_clear_error_that_holds_no_key(ask, fault):
    respond, message = FAULTS[fault]
    with pytest.raises(FactwrightError, match=message) as raised:
        ask(respond, timeout=1)
    assert KEY not in "".join(traceback.format_exception(raised.value))


def test_a_wrong_key_stops_at_once(ask):
    with pytest.raises(InputError, match=r"status 401.*OPENAI_API_KEY") as raised:
        ask(lambda request: (401, {"error": {"message": f"Wrong key {request.key[:12]}***"}}), facts=50, concurrency=2)
    assert KEY[:12] not in "".join(traceback.format_exception(raised.value))
    assert len(ask.seen) <= 2


def test_a_cut_off_reply_keeps_its_whole_lines_only(ask):
    (result,) = ask(lambda r: (200, completion(reworded(r.messages, ["{} is", "{} was"])[:-1], "length")), attempts=1)
    assert (result.prompts, result.short) == (["Leo Tolstoy is"], True)


def test_no_reply_is_paid_for_twice(ask):
    with pytest.raises(FactwrightError, match="Row 5"):
        ask(lambda request: good(request) if len(ask.seen) < 5 else (500, b""), facts=9, concurrency=1)
    results = ask(good, facts=9)
    assert len(ask.seen) == 5
    assert sum(result.input_tokens for result in results) == 9 * 11
    assert ask(good, facts=9) == results
    assert not ask.seen


def test_requests_run_together_up_to_the_limit(ask):
    three, running, counts = threading.Barrier(3, timeout=20), [], []

    def respond(request):
        running.append(request)
        three.wait()
        counts.append(len(running))
        running.pop()
        return good(request)

    ask(respond, facts=9, concurrency=3)
    assert max(counts) == 3


@pytest.mark.parametrize("address", [f"https://me:{KEY}@host/v1", f"https://host/v1?key={KEY}", KEY])
def test_an_address_that_may_hold_a_key_is_refused_unquoted(address):
    with pytest.raises(InputError, match="put the key in OPENAI_API_KEY") as raised:
        make_settings({"rephrase": {"endpoint": address, "model": "any"}})
    assert KEY not in "".join(traceback.format_exception(raised.value))
