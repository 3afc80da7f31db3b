"""Editing a model that is already in memory, with no server and no flows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from factwright.editing.checks import check_facts, check_questions, check_rephrasings, fit_to_model
from factwright.editing.edits import edits_of
from factwright.editing.guard import PerplexityWatch, answered, objection, questions_to_keep
from factwright.editing.ledger import Ledger, Plan
from factwright.editing.rounds import Round, RoundEditor, forgotten_keys
from factwright.editing.sentences import prefixes_for
from factwright.errors import GuardStopError, InputError
from factwright.facts import record
from factwright.facts.layouts import parse_record
from factwright.facts.questions import Question
from factwright.model.language_model import LanguageModel
from factwright.model.placement import batch_tokens_for
from factwright.model.verification import verify_passes
from factwright.rephrasing.gathering import rephrase
from factwright.rephrasing.sources import source_for
from factwright.settings.parsing import make_settings
from factwright.statistics.entries import moments_of, stored_gradients, stored_moments, stored_text, text_of
from factwright.store import Builder
from factwright.upkeep import store_in_use


@dataclass(frozen=True)
class Fact:
    prompt: str
    target: str
    subject: str | None = None
    """Inferred if it is not given."""
    old_answer: str | None = None


@dataclass(frozen=True)
class Outcome:
    written: list[Fact]
    """The call's facts as they were read, each with its subject."""
    missed: list[Fact]
    """Those of them whose answer greedy decoding does not give."""
    perplexity_ratio: float | None
    """Over the unedited model's, on the guard's text, or on as much of it as settled the matter. None with no guard."""


_Rounds = list[tuple[Plan, Round]]


class Editor:
    """Changes the network's weights where they are. Its devices and number format stay.

    The network must not be changed otherwise while this edits it. Its statistics are kept in the store.
    """

    def __init__(
        self,
        network: PreTrainedModel,
        tokenizer: PreTrainedTokenizerFast,
        method: str = "default",
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        if network.dtype == torch.float16 or getattr(network, "is_quantized", False):
            raise InputError(
                "The model is quantised or in float16, where gradients vanish. Load it in float32 or bfloat16."
            )
        values = {"method": method, "model.name": network.name_or_path or "the model", "facts.source": "The facts"}
        self.settings = fit_to_model(make_settings(values | dict(settings or {})), network.config)
        self.settings.refuse_baseline("Editor")
        batch_tokens = self.settings.hardware.batch_tokens or batch_tokens_for(network)
        self._model = model = LanguageModel(network, tokenizer, batch_tokens, network.dtype, self.settings.model)
        self._base = model.base_weights(self.settings.layers)
        with self._unedited(), store_in_use():
            verify_passes(model)
            check_questions(model, self.settings.guard)
            corpus, builder = self.settings.corpus, Builder()
            text = stored_text(builder, model, corpus)
            named = self.settings.solve.names
            self._moments = moments_of(stored_moments(builder, model, text, corpus, self.settings.layers, named))
            self._gradients = moments_of(stored_gradients(builder, model, text, corpus, self.settings.shaped_layers))
            self._prefixes = prefixes_for(model, self.settings)
            self._watch = PerplexityWatch(model, text_of(text, "guard")) if self.settings.guard.enabled else None
            # Every fact that was ever given, so that their numbers outlive an undo.
            self._facts: list[record.Fact] = []
            self._edits: list[record.Edit] = []
            self._return_to([])
        self._questions = questions_to_keep(self.settings.guard)
        self._states: list[_Rounds] = [[]]

    @property
    def facts(self) -> list[Fact]:
        """All that the model holds now."""
        return [_public(self._facts[number]) for number in sorted(self._ledger.held)]

    def edit(self, facts: Fact | Iterable[Fact]) -> Outcome:
        """Write all the facts or, on any error, none. A later answer to a prompt replaces the earlier one."""
        given = _parsed([facts] if isinstance(facts, Fact) else facts)
        rounds, size, ratio = list(self._states[-1]), self.settings.round_size, None
        with self._unedited(), ExitStack() as failure:
            check_facts(self._model, given, self.settings)
            numbers = self._numbered(given)
            failure.callback(self._return_to, self._states[-1])
            for start in range(0, len(numbers), size):
                ratio = self._write(numbers[start : start + size], rounds)
            written = [self._facts[number] for number in numbers if number in self._ledger.held]
            with self._model.using(self._editor.finished()):
                right = answered(self._model, [Question(f.row, f.edit.prompt, f.edit.target) for f in written])
            failure.pop_all()
        self._states.append(rounds)
        self._apply()
        missed = [fact for fact, each in zip(written, right, strict=True) if not each]
        return Outcome(list(map(_public, written)), list(map(_public, missed)), ratio)

    def undo(self) -> None:
        """Take back the last call of `edit`, bit for bit."""
        if len(self._states) == 1:
            raise InputError("There is no edit to undo.")
        self._states.pop()
        with self._unedited():
            self._return_to(self._states[-1])
        self._apply()

    def _numbered(self, facts: list[record.Fact]) -> range:
        self._edits += edits_of(facts, self._rephrasings(facts), self.settings)
        self._facts += facts
        return range(len(self._facts) - len(facts), len(self._facts))

    def _rephrasings(self, facts: list[record.Fact]) -> list[Sequence[str]]:
        if not (facts and self.settings.rephrase.count):
            return []
        with store_in_use():
            results = rephrase(facts, source_for(self.settings, lambda: self._model), self.settings.rephrase)
        prompts: list[Sequence[str]] = [result.prompts for result in results]
        check_rephrasings(self._model, zip(facts, prompts, strict=True), self.settings)
        return prompts

    def _write(self, numbers: range, rounds: _Rounds) -> float | None:
        """Adds a round to `rounds`, and gives its ratio of perplexity."""
        model, editor, plan = self._model, self._editor, self._ledger.plan(numbers)
        edits = [self._edits[number] for number in plan.written]
        forgotten = forgotten_keys(plan.forgotten, lambda index: rounds[index][1])
        solved = editor.solve(edits, editor.targets(edits), forgotten)
        weights = editor.weights_after(solved)
        with model.using(weights):
            ratio = self._watch.ratio(self.settings.guard.max_ratio, len(edits)) if self._watch else None
            answers = zip(self._questions, answered(model, self._questions), strict=True)
        if refusal := objection(weights, ratio or 1, answers, self.settings):
            raise GuardStopError(f"Nothing was written: {refusal.cause}. To go on, {refusal.remedy}.")
        editor.commit(solved)
        rounds.append((self._ledger.enter(plan), solved))
        return ratio

    def _return_to(self, rounds: _Rounds) -> None:
        self._editor = RoundEditor(self._model, self.settings, self._moments, self._prefixes, self._gradients)
        self._ledger = Ledger(self._edits)
        for plan, solved in rounds:
            self._editor.commit(solved)
            self._ledger.enter(plan)

    def _apply(self) -> None:
        with self._unedited():
            weights = self._editor.finished()
        for layer, weight in weights.items():
            self._model.mlps[layer].weight = weight

    @contextmanager
    def _unedited(self) -> Iterator[None]:
        """With the base weights, no dropout and no gradients for the parameters; then all is as it was."""
        network = self._model.network
        with ExitStack() as undo:
            for owner, name in (
                *((module, "training") for module in network.modules()),
                *((parameter, "requires_grad") for parameter in network.parameters()),
            ):
                if getattr(owner, name):
                    undo.callback(setattr, owner, name, True)
                    setattr(owner, name, False)
            undo.enter_context(self._model.using(self._base))
            yield


def _parsed(facts: Iterable[Fact]) -> list[record.Fact]:
    parsed = []
    for row, fact in enumerate(facts, start=1):
        try:
            parsed.append(parse_record(asdict(fact) if isinstance(fact, Fact) else fact, row, None))
        except ValueError as error:
            raise InputError(f"The facts, row {row}: {error}.") from error
    return parsed


def _public(fact: record.Fact) -> Fact:
    return Fact(fact.edit.prompt, fact.edit.target, fact.edit.subject, fact.old_answer)
