"""Rephrasings for every fact, with one request for all the facts that share a prompt, and none made twice."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from factwright.errors import FactwrightError
from factwright.facts.record import Edit, Fact
from factwright.files import write_json
from factwright.progress import progress
from factwright.rephrasing.checks import Unusable, check_prompt, prompt_from, reply_lines
from factwright.rephrasing.request import Reply, Request, Source, request_for
from factwright.settings.schema import RephraseSettings
from factwright.store import Entry

_REPLY_FILE = "reply.json"


@dataclass
class Rephrased:
    """One fact's rephrasings. A request's tokens are counted on the fact that stood in it."""

    row: int
    edit: Edit
    own: bool
    wanted: int
    prompts: list[str] = field(default_factory=list)
    rejected: list[tuple[str, str]] = field(default_factory=list)
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def short(self) -> bool:
        return len(self.prompts) < self.wanted

    def offer(self, line: str, asked: Edit | None = None, spare_words: int = 0) -> None:
        """A line that rewords the fact `asked`, or else a prompt of the user's."""
        if self.short:
            try:
                prompt = prompt_from(line, asked, self.edit, spare_words) if asked else line
                check_prompt(prompt, self.edit, self.prompts)
                self.prompts.append(prompt)
            except Unusable as reason:
                self.rejected.append((line, str(reason)))


def rephrase(facts: Sequence[Fact], source: Source, settings: RephraseSettings) -> list[Rephrased]:
    """A fact with rephrasings of its own is never sent. No fact's result depends on a later row."""
    results = [Rephrased(fact.row, fact.edit, bool(fact.rephrasings), settings.count) for fact in facts]
    groups: dict[object, list[Rephrased]] = defaultdict(list)
    for fact, result in zip(facts, results, strict=True):
        for prompt in fact.rephrasings:
            result.offer(prompt)
        if not result.own:
            groups[(fact.edit.frame("{}"), fact.relation) if settings.share else fact.row].append(result)

    for attempt in range(settings.attempts):
        waiting = [group for group in groups.values() if any(result.short for result in group)]
        requests = [request_for(first.row, first.edit, settings.count, attempt, settings.seed) for first, *_ in waiting]
        for group, reply in zip(waiting, _replies(requests, source), strict=True):
            group[0].input_tokens += reply.input_tokens
            group[0].output_tokens += reply.output_tokens
            for line in reply_lines(reply.text):
                for result in group:
                    result.offer(line, group[0].edit, spare_words(settings))

    if not any(result.prompts for result in results):
        example = next(
            (f' Row {r.row} got "{r.rejected[0][0][:200]}", which {r.rejected[0][1]}.' for r in results if r.rejected),
            "",
        )
        raise FactwrightError(
            f"No fact got a usable rephrasing.{example} Choose another rephrase.model, or give the facts their own."
        )
    return results


def spare_words(settings: RephraseSettings) -> int:
    usual = 2 if settings.endpoint else 0
    return usual if settings.spare_words is None else settings.spare_words


def _replies(requests: Sequence[Request], source: Source) -> list[Reply]:
    if not requests:
        return []
    identity = source.identity()
    entries = {request.row: Entry.keyed("reply", identity, request.messages, request.seed) for request in requests}
    missing = [request for request in requests if not entries[request.row].is_whole()]
    with progress("Rephrasing", len(missing), "requests") as bar:

        def keep(request: Request, reply: Reply) -> None:
            entries[request.row].build(lambda folder: write_json(folder / _REPLY_FILE, vars(reply)))
            bar.update()

        if missing:
            source.answer(missing, keep)
    for entry in entries.values():
        entry.note_use()
    return [Reply(**json.loads((entry.folder / _REPLY_FILE).read_bytes())) for entry in entries.values()]
