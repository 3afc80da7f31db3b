"""Each cached step still computes what it did at its revision.

Where a step's numbers change on purpose, raise its revision in the store and record both here. Changing the
numbers alone would let users' caches serve the old results as the new code's.
"""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import pytest

from factwright.editing.blame import blame
from factwright.editing.guard import answered
from factwright.editing.rounds import RoundEditor
from factwright.editing.sentences import sample_prefixes
from factwright.evaluation.cases import score_cases
from factwright.evaluation.drift import kl_drift
from factwright.evaluation.generation import score_generation
from factwright.evaluation.likelihood import as_continuations, perplexity
from factwright.evaluation.rivals import own_answers
from factwright.facts.questions import Question
from factwright.facts.table import facts_table
from factwright.model.sampling import complete
from factwright.rephrasing.gathering import rephrase
from factwright.rephrasing.table import rephrasings_table
from factwright.settings.parsing import make_settings
from factwright.settings.schema import RephraseSettings
from factwright.statistics.corpus import gather_text
from factwright.statistics.moments import key_moments
from factwright.store import REVISIONS
from tests.conftest import load
from tests.rewording import Scripted

RECORDED = {
    "facts": (3, 5696),
    "reply": (1, 2976),
    "rephrasings": (2, 2210),
    "text": (1, 3160.0),
    "moments": (1, 13.168),
    "prefixes": (1, 143540.0),
    "targets": (1, 5.9169),
    "round": (3, 0.22343),
    "perplexity": (1, 527.14),
    "answers": (1, 0),
    "blame": (1, 3),
    "old": (1, 276915),
    "cases": (2, 139.0),
    "generation": (1, 599.72),
    "drift": (1, 0.0038822),
}


def test_no_step_has_changed_without_a_new_revision(tiny_folder, sample_facts):
    model, facts = load(tiny_folder, device="cpu"), sample_facts[:8]
    settings = make_settings({"corpus": {"max_length": 4, "guard_tokens": 8, "perplexity_tokens": 8}})
    text = gather_text(model, settings.corpus)
    moments = key_moments(model, text["statistics"], [0, 1])
    editor = RoundEditor(model, settings, moments, sample_prefixes(model, 5, 0))
    for edits in ([fact.edit for fact in facts[:4]], [fact.edit for fact in facts[4:]]):
        targets = editor.targets(edits)
        editor.commit(solved := editor.solve(edits, targets))

    @contextmanager
    def edited():
        with model.using(editor.weights):
            yield model

    found = {
        "facts": len(facts_table(facts).write_json()),
        "reply": sum(complete(model, [[5, 6]], 1, [8], [0], temperature=0.7, lines=2)[0]),
        "rephrasings": len(
            rephrasings_table(rephrase(facts, Scripted(), RephraseSettings(count=3, spare_words=2))).write_json()
        ),
        "text": sum(map(sum, text["guard"])),
        "moments": moments[1].norm().item(),
        "prefixes": sum(map(ord, "".join(editor.prefixes))),
        "targets": targets.states.norm().item(),
        "round": (editor.weights[1] - model.mlps[1].weight).norm().item(),
        "perplexity": perplexity(model, text["guard"]),
        "answers": sum(answered(model, [Question(fact.row, fact.edit.prompt, fact.old_answer) for fact in facts])),
        "blame": sum(2**place for place in blame(editor, solved, targets, as_continuations(text["guard"]))),
        "old": sum(map(ord, "".join(own_answers(model, facts)))),
        "cases": score_cases(model, sample_facts[:50]).drop("choices").mean().sum_horizontal().item(),
        "generation": score_generation(model, [replace(facts[0], generation_prompts=("So",))], None)["fluency"].item(),
        "drift": kl_drift(partial(nullcontext, model), edited, text["guard"]),
    }
    assert {kind: (REVISIONS[kind], found[kind]) for kind in REVISIONS} == {
        kind: (revision, pytest.approx(value, rel=2e-3)) for kind, (revision, value) in RECORDED.items()
    }
