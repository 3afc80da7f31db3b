"""Every method on gpt2, since a random model has no facts to change."""

import pytest

from factwright.editing.rounds import RoundEditor, edits_of
from factwright.editing.sentences import sample_prefixes
from factwright.evaluation.cases import score_cases
from factwright.model.structure import shape_of
from factwright.settings.parsing import make_settings
from factwright.settings.presets import METHODS
from factwright.settings.schema import CorpusSettings
from factwright.statistics.corpus import gather_text
from factwright.statistics.moments import key_moments
from tests.conftest import load


@pytest.fixture(scope="module")
def editor_for():
    model = load("openai-community/gpt2")
    text = gather_text(model, CorpusSettings(tokens=4096, guard_tokens=2, perplexity_tokens=2, max_length=16))
    moments, prefixes = key_moments(model, text["statistics"], [2, 3, 4]), sample_prefixes(model, 5, seed=0)

    def editor_for(method):
        # One layer is quicker, but PMET's shares and the choice of a window need all three.
        layers = [2, 3, 4] if method == "pmet" or "window" in METHODS[method] else [4]
        values = {"method": method, "layers": layers}
        settings = make_settings(values, shape=shape_of(model.network.config))
        return RoundEditor(model, settings, {layer: moments[layer] for layer in settings.layers}, prefixes)

    return editor_for


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"default"}))
def test_two_rounds_teach_the_facts_and_spare_their_neighbours(editor_for, sample_facts, method):
    editor, facts = editor_for(method), sample_facts[:4]
    for some in (facts[:2], facts[2:]):
        rephrasings = [[f"It is known that {fact.edit.prompt}"] for fact in some]
        edits = edits_of(some, rephrasings, editor.settings)
        solved = editor.solve(edits, editor.targets(edits))
        weights = editor.weights_after(solved)
        editor.commit(solved)
    before = score_cases(editor.model, facts)
    with editor.model.using(weights):
        after = score_cases(editor.model, facts)
    assert before["efficacy"].mean() == 0
    assert after["efficacy"].mean() >= 50
    assert after["specificity"].mean() >= 75
