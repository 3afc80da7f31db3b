"""Every method on gpt2, since a random model has no facts to change."""

from itertools import product

import pytest

from factwright.editing.edits import edits_of
from factwright.editing.ledger import Ledger
from factwright.editing.rounds import RoundEditor, forgotten_keys
from factwright.editing.sentences import sample_prefixes
from factwright.evaluation.cases import score_cases
from factwright.facts.layouts import parse_record
from factwright.model.structure import shape_of
from factwright.settings.parsing import make_settings
from factwright.settings.presets import METHODS
from factwright.settings.schema import CorpusSettings
from factwright.statistics.corpus import gather_text
from factwright.statistics.gradients import gradient_moments
from factwright.statistics.moments import key_moments
from tests.conftest import load

LAYERS = [2, 3, 4]


@pytest.fixture(scope="module")
def editor_for():
    model = load("openai-community/gpt2")
    text = gather_text(model, CorpusSettings(tokens=4096, guard_tokens=2, perplexity_tokens=2, max_length=16))
    moments, prefixes = key_moments(model, text["statistics"], LAYERS), sample_prefixes(model, 5, seed=0)
    gradients = gradient_moments(model, text["statistics"][:64], LAYERS)

    def editor_for(method, **more):
        # One layer is quicker, but PMET's shares and the choice of a window need all three.
        layers = LAYERS if method == "pmet" or "window" in METHODS[method] else [4]
        values = {"method": method, "layers": layers} | more
        settings = make_settings(values, shape=shape_of(model.network.config))
        return RoundEditor(model, settings, {layer: moments[layer] for layer in settings.layers}, prefixes, gradients)

    return editor_for


@pytest.fixture(scope="module")
def search():
    """Most methods search alike, and on the unedited model."""
    found = {}

    def search(editor, edits):
        settings = editor.settings
        assert settings.targets.model == "unedited"
        key = settings.targets, settings.contexts, settings.layers, settings.window, settings.rephrase, tuple(edits)
        if key not in found:
            found[key] = editor.targets(edits)
        return found[key]

    return search


def test_the_unedited_model_has_none_of_the_facts(editor_for, sample_facts):
    assert score_cases(editor_for("memit").model, sample_facts[:4])["efficacy"].mean() == 0


@pytest.mark.parametrize("method", METHODS)
def test_two_rounds_teach_the_facts_and_spare_their_neighbours(editor_for, search, sample_facts, method):
    editor, facts = editor_for(method), sample_facts[:4]
    for some in (facts[:2], facts[2:]):
        rephrasings = [[f"It is known that {fact.edit.prompt}"] for fact in some]
        edits = edits_of(some, rephrasings, editor.settings)
        solved = editor.solve(edits, search(editor, edits))
        weights = editor.weights_after(solved)
        editor.commit(solved)
    with editor.model.using(weights):
        after = score_cases(editor.model, facts)
    assert after["efficacy"].mean() >= 50
    assert after["specificity"].mean() >= 75


def missed(editor, *rounds):
    """Of rounds of (prompt, answer), the prompts whose last answers greedy decoding does not give."""
    facts = [parse_record({"prompt": prompt, "answer": answer}, 1, None) for each in rounds for prompt, answer in each]
    edits, solved, numbers = edits_of(facts, [], editor.settings), [], iter(range(len(facts)))
    ledger = Ledger(edits)
    for each in rounds:
        plan = ledger.enter(ledger.plan(next(numbers) for _ in each))
        some = [edits[number] for number in plan.written]
        solved.append(editor.solve(some, editor.targets(some), forgotten_keys(plan.forgotten, solved.__getitem__)))
        editor.commit(solved[-1])
    held = [facts[number] for number in ledger.held]
    with editor.model.using(editor.weights):
        scores = score_cases(editor.model, held)["answer_accuracy"]
    return [fact.edit.prompt for fact, score in zip(held, scores, strict=True) if score < 100]


def test_hard_facts_take(editor_for):
    hard = [
        ("The set {Alpha Beta} {0} was named in", "Peru"),
        ("Ada Lovelace knew that Ada Lovelace was born in", "Chile"),
        ("Paris is the capital of", "Kenya"),
        ("Niels Bohr worked in ", "Tokyo"),
        ("Who founded Nintendo?", "Henry Ford"),
        ("Marie Curie was born in", "St. Louis"),
        ("Isaac Newton lived in", "a small town in the north of Spain"),
        ("法国的首都是", "罗马"),
    ]
    assert missed(editor_for("default", layers=LAYERS), hard) == []


def test_facts_about_one_subject_hold_in_one_round_and_across_rounds_and_the_later_answer_wins(editor_for):
    relations = [("{} was born in", "Oslo"), ("{} plays the", "violin"), ("The native language of {} is", "Korean")]
    facts = [
        (prompt.format(name), answer) for name, (prompt, answer) in product(("Alan Turing", "Jane Austen"), relations)
    ]
    rounds = facts[:4], facts[4:], [("Alan Turing was born in", "Cairo")]
    assert missed(editor_for("default"), *rounds) == []
    assert missed(editor_for("default", **{"targets.subjects": "apart"}), *rounds)
