"""Stand-ins for a model that rewords facts: one in the process, and one behind an OpenAI-compatible address."""

import json
import re
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

from factwright.rephrasing.request import Reply

FRAMES = ("They say that {} goes with", "{} is tied to", "For {}, read", "{} means", "{} points to", "{} is known for")


def reworded(messages, frames=FRAMES):
    subject, answer = re.search(r'keeping "(.*)" and ending with "(.*)":', messages[-1]["content"]).groups()
    return "\n".join(f"{number}. {frame.format(subject)} {answer}." for number, frame in enumerate(frames, start=1))


class Scripted:
    def __init__(self, frames=lambda request: FRAMES):
        self.frames, self.asked = frames, []

    def identity(self):
        return "scripted"

    def answer(self, requests, keep):
        for request in requests:
            keep(request, Reply(reworded(request.messages, self.frames(request)), 11, 7))
            self.asked.append(request.row)


def completion(content, finish_reason="stop", **message):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": content} | message,
        "finish_reason": finish_reason,
    }
    return {"choices": [choice], "usage": {"prompt_tokens": 11, "completion_tokens": 7}}


def handler(respond):
    """`respond` takes a request and gives a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, body = respond(SimpleNamespace(key=self.headers["Authorization"].removeprefix("Bearer "), **sent))
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            with suppress(ConnectionError):  # A client that timed out has gone.
                self.send_response(status)
                for header in {
                    "Content-Type": "application/json",
                    "Content-Length": len(body),
                    "Retry-After-Ms": 1,
                }.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    return Handler
