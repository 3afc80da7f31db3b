"""Editing a model that is already in memory, with no server and no flows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from factwright.editing.checks import check_facts, check_rephrasings, fit_to_model
from factwright.editing.guard import answered, objection
from factwright.editing.rounds import Round, RoundEditor, edits_of
from factwright.editing.sentences import prefixes_for
from factwright.errors import GuardStopError, InputError
from factwright.evaluation.likelihood import perplexity
from factwright.facts import record
from factwright.facts.layouts import parse_record
from factwright.facts.questions import Question, read_questions
from factwright.facts.reading import standing
from factwright.model.language_model import LanguageModel
from factwright.model.placement import batch_tokens_for
from factwright.model.verification import verify_passes
from factwright.rephrasing.gathering import rephrase
from factwright.rephrasing.sources import source_for
from factwright.settings.parsing import make_settings
from factwright.statistics.entries import moments_of, stored_moments, stored_text, text_of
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
    """Over the unedited model's, on the guard's text. None with the guard off."""


@dataclass(frozen=True)
class _Written:
    facts: list[record.Fact]
    solved: Round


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
        batch_tokens = self.settings.hardware.batch_tokens or batch_tokens_for(network)
        self._model = model = LanguageModel(network, tokenizer, batch_tokens, network.dtype, self.settings.model)
        self._base = model.base_weights(self.settings.layers)
        with self._unedited(), store_in_use():
            verify_passes(model)
            check_facts(model, [], self.settings)
            text = stored_text(Builder(), model, self.settings.corpus)
            self._moments = moments_of(
                stored_moments(Builder(), model, text, self.settings.corpus, self.settings.layers)
            )
            self._prefixes, self._text = prefixes_for(model, self.settings), text_of(text, "guard")
            self._perplexity = perplexity(model, self._text) if self.settings.guard.enabled else 0.0
            self._editor = self._replayed([])
        guard = self.settings.guard
        self._questions = read_questions(guard.questions) if guard.enabled and guard.questions else []
        self._states: list[list[_Written]] = [[]]

    @property
    def facts(self) -> list[Fact]:
        """All that the model holds now."""
        return [_public(fact) for written in self._states[-1] for fact in written.facts]

    def edit(self, facts: Fact | Iterable[Fact]) -> Outcome:
        """Write all the facts or, on any error, none. A later answer to a prompt replaces the earlier one."""
        given = _parsed([facts] if isinstance(facts, Fact) else facts)
        earlier = self._states[-1]
        winners = standing([fact for written in earlier for fact in written.facts] + given)
        stands, size = set(map(id, winners)), self.settings.round_size
        with self._unedited(), ExitStack() as failure:
            check_facts(self._model, given, self.settings)
            new = self._rephrased([fact for fact in given if id(fact) in stands])
            failure.callback(self._return_to, earlier)
            # The rounds from the first that loses a fact are written again without it.
            left = [[fact for fact in written.facts if id(fact) in stands] for written in earlier]
            first = next((n for n, facts in enumerate(left) if len(facts) < len(earlier[n].facts)), len(earlier))
            rounds, ratio = earlier[:first], None
            if first < len(earlier):
                self._return_to(rounds)
            for some in filter(None, left[first:] + [new[start : start + size] for start in range(0, len(new), size)]):
                written, ratio = self._write(some)
                rounds.append(written)
            asked = list(dict.fromkeys(winners[len(winners) - len(given) :]))
            with self._model.using(self._editor.finished()):
                right = answered(self._model, [Question(f.row, f.edit.prompt, f.edit.target) for f in asked])
            failure.pop_all()
        self._states.append(rounds)
        self._apply()
        missed = [fact for fact, each in zip(asked, right, strict=True) if not each]
        return Outcome(list(map(_public, asked)), list(map(_public, missed)), ratio)

    def undo(self) -> None:
        """Take back the last call of `edit`, bit for bit."""
        if len(self._states) == 1:
            raise InputError("There is no edit to undo.")
        self._states.pop()
        with self._unedited():
            self._return_to(self._states[-1])
        self._apply()

    def _rephrased(self, facts: list[record.Fact]) -> list[record.Fact]:
        if not (facts and self.settings.rephrase.count):
            return facts
        with store_in_use():
            results = rephrase(facts, source_for(self.settings, lambda: self._model), self.settings.rephrase)
        wordings = [(fact, result.prompts) for fact, result in zip(facts, results, strict=True)]
        check_rephrasings(self._model, wordings, self.settings)
        return [replace(fact, rephrasings=tuple(prompts)) for fact, prompts in wordings]

    def _write(self, facts: list[record.Fact]) -> tuple[_Written, float | None]:
        model, editor, guarded = self._model, self._editor, self.settings.guard.enabled
        edits = edits_of(facts, [fact.rephrasings for fact in facts], self.settings)
        solved = editor.solve(edits, editor.targets(edits))
        weights = editor.weights_after(solved)
        with model.using(weights):
            now = perplexity(model, self._text) if guarded else 0.0
            kept = answered(model, self._questions)
        changed = [question for question, each in zip(self._questions, kept, strict=True) if not each]
        if refusal := objection(weights, now, self._perplexity, changed, self.settings):
            raise GuardStopError(f"Nothing was written: {refusal.cause}. To go on, {refusal.remedy}.")
        editor.commit(solved)
        return _Written(facts, solved), now / self._perplexity if guarded else None

    def _replayed(self, rounds: Sequence[_Written]) -> RoundEditor:
        editor = RoundEditor(self._model, self.settings, self._moments, self._prefixes)
        for written in rounds:
            editor.commit(written.solved)
        return editor

    def _return_to(self, rounds: Sequence[_Written]) -> None:
        self._editor = self._replayed(rounds)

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
                undo.callback(setattr, owner, name, getattr(owner, name))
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
