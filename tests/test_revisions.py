"""Each cached step still computes what it did at its revision.

Where a step's numbers change on purpose, raise its revision in the store and record both here. Changing the
numbers alone would let users' caches serve the old results as the new code's.
"""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import pytest

from factwright.baselines.building import stored_mend, stored_prompting
from factwright.editing.blame import blame
from factwright.editing.guard import answered
from factwright.editing.rounds import RoundEditor
from factwright.editing.sentences import sample_prefixes
from factwright.evaluation.cases import score_cases
from factwright.evaluation.chat import score_chat
from factwright.evaluation.drift import kl_drift
from factwright.evaluation.generation import score_generation
from factwright.evaluation.likelihood import as_continuations, perplexity
from factwright.evaluation.old_answers import own_answers
from factwright.facts.questions import Question
from factwright.facts.table import facts_table
from factwright.model.sampling import complete
from factwright.rephrasing.gathering import rephrase
from factwright.rephrasing.table import rephrasings_table
from factwright.settings.parsing import make_settings
from factwright.settings.schema import RephraseSettings
from factwright.statistics.corpus import gather_text
from factwright.statistics.gradients import gradient_moments
from factwright.statistics.moments import key_moments
from factwright.store import REVISIONS, Builder
from tests.conftest import load
from tests.rewording import Scripted
from tests.tiny import save_tiny_encoder

RECORDED = {
    "facts": (4, 5696),
    "reply": (1, 2976),
    "rephrasings": (2, 2210),
    "text": (4, 223982),
    "moments": (1, 11.376),
    "gradients": (2, 7.3015),
    "prefixes": (2, 143536),
    "targets": (3, 9.7133),
    "round": (5, 0.70724),
    "training": (2, 25.269),
    "update": (1, 0.025303),
    "perplexity": (1, 527.14),
    "answers": (1, 0),
    "blame": (2, 0),
    "old": (1, 276915),
    "cases": (2, 139.0),
    "generation": (1, 599.72),
    "chat": (1, 10923),
    "drift": (1, 0.00031681),
}


def test_no_step_has_changed_without_a_new_revision(tiny_folder, sample_facts, tmp_path):
    model, facts = load(tiny_folder, device="cpu"), sample_facts[:8]
    settings = make_settings(
        {"layers": [0, 1], "targets.steps": 7, "corpus": {"max_length": 4, "guard_tokens": 8, "perplexity_tokens": 8}}
    )
    text = gather_text(model, settings.corpus)
    moments = key_moments(model, text["statistics"], [0, 1])
    gradients = gradient_moments(model, text["statistics"], [0, 1])
    editor = RoundEditor(model, settings, moments, sample_prefixes(model, 5, 0), gradients)
    for edits in ([fact.edit for fact in facts[:4]], [fact.edit for fact in facts[4:]]):
        targets = editor.targets(edits)
        editor.commit(solved := editor.solve(edits, targets))

    @contextmanager
    def edited():
        with model.using(editor.weights):
            yield model

    asked = replace(facts[0], edit=replace(facts[0].edit, prompt="Who?"))
    papers = RoundEditor(model, make_settings({"method": "specedit"}), moments, editor.prefixes)
    for some in (edits[:2], edits[2:]):
        papers.commit(papers.solve(some, papers.targets(some)))
    taught = make_settings(
        {"method": "serac", "layers": [1], "baseline": {"steps": 2, "encoder": str(save_tiny_encoder(tmp_path / "e"))}}
    )
    mend, serac = (build(Builder(), model, taught, facts) for build in (stored_mend, stored_prompting))
    found = {
        "facts": len(facts_table(facts).write_json()),
        "reply": sum(complete(model, [[5, 6]], 1, [8], [0], temperature=0.7, lines=2)[0]),
        "rephrasings": len(
            rephrasings_table(rephrase(facts, Scripted(), RephraseSettings(count=3, spare_words=2))).write_json()
        ),
        "text": sum(map(sum, text["guard"] + text["statistics"])),
        "moments": moments[1].norm().item(),
        "gradients": gradients[1].norm().item(),
        "prefixes": sum(map(ord, "".join(editor.prefixes))),
        "targets": (targets.states.norm() + papers.targets(edits).states.norm()).item(),
        "round": sum((each.weights[1] - model.mlps[1].weight).norm().item() for each in (editor, papers)),
        "training": 1e3 * (mend[0].up.norm() + (serac.prompter(edits).weights[1] - model.mlps[1].weight).norm()).item(),
        "update": mend[0].updates(edits)[1].outputs.norm().item(),
        "perplexity": perplexity(model, text["guard"]),
        "answers": sum(answered(model, [Question(fact.row, fact.edit.prompt, fact.old_answer) for fact in facts])),
        "blame": sum(2**place for place in blame(editor, solved, targets, [1] * 4, as_continuations(text["guard"]))),
        "old": sum(map(ord, "".join(own_answers(model, facts)))),
        "cases": score_cases(model, sample_facts[:50]).drop("choices").mean().sum_horizontal().item(),
        "generation": score_generation(model, [replace(facts[0], generation_prompts=("So",))], None)["fluency"].item(),
        "chat": sum(map(ord, score_chat(model, [asked])["chat_reply"].item())),
        "drift": kl_drift(partial(nullcontext, model), edited, text["guard"]),
    }
    assert {kind: (REVISIONS[kind], found[kind]) for kind in REVISIONS} == {
        kind: (revision, pytest.approx(value, rel=2e-3)) for kind, (revision, value) in RECORDED.items()
    }
