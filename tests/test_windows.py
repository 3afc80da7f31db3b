from dataclasses import replace

import pytest
import torch

from factwright.editing.edits import edits_of
from factwright.editing.rounds import RoundEditor
from factwright.editing.sentences import build_sentences
from factwright.editing.windows import choose_windows, recall
from factwright.settings.parsing import make_settings
from tests.plain_search import plain_target
from tests.test_editing import PREFIXES, plain_reading

LAYERS = [0, 1, 2]


def editor_for(model, **values):
    settings = make_settings({"method": "specedit", "window": "dynamic", "solve.strength": 1e-3} | values)
    return RoundEditor(model, settings, dict.fromkeys(LAYERS, torch.eye(model.key_width)), PREFIXES)


def test_a_window_spans_the_two_layers_that_recall_the_old_answer_best(any_tiny, sample_facts):
    model, expected = any_tiny, []
    edits = [replace(fact.edit, old_answer=fact.old_answer if fact.row % 2 else None) for fact in sample_facts[:6]]
    for edit, fact in zip(edits, build_sentences(model, edits, ()), strict=True):
        bare = fact.contexts[0]
        token = model.network(torch.tensor([bare.text.prompt], device=model.device)).logits[0, -1].argmax()
        if edit.old_answer:
            token = model.tokenize([f" {edit.old_answer}"])["input_ids"][0][0]
        outputs = [model.mlps[layer].projection(plain_reading(model, bare, layer, layer)[0]) for layer in LAYERS]
        expected.append(model.network.get_output_embeddings()(torch.stack(outputs)).log_softmax(1)[:, token].cpu())
    torch.testing.assert_close(recall(model, edits, LAYERS), torch.stack(expected), atol=1e-4, rtol=1e-4)
    assert torch.equal(choose_windows(model, edits, LAYERS), torch.stack(expected).topk(2).indices.sort().values)
    assert choose_windows(model, edits[:1], [2]).tolist() == [[2, 2]]


@pytest.mark.parametrize("method", ["memit", "specedit", "alphaedit"])
def test_each_fact_reaches_its_target_at_its_own_last_layer(tiny, sample_facts, method):
    editor = editor_for(tiny, method=method, **{"solve.null_threshold": 2, "solve.null_ridge": 1e-3})
    edits = edits_of(sample_facts[:8], [], editor.settings)
    sentences, targets = build_sentences(tiny, edits, PREFIXES), editor.targets(edits)
    lasts = targets.windows[:, 1].tolist()
    assert lasts != sorted(lasts)
    expected = [
        plain_target(tiny, last, fact, editor.settings.targets) for last, fact in zip(lasts, sentences, strict=True)
    ]
    torch.testing.assert_close(targets.states, torch.stack(expected), atol=1e-3, rtol=0)

    def distance():
        states = [
            plain_reading(tiny, fact.contexts[0], last, last)[1] for last, fact in zip(lasts, sentences, strict=True)
        ]
        return (torch.stack(states).cpu() - targets.states).norm()

    before = distance()
    with tiny.using(editor.weights_after(editor.solve(edits, targets))):
        assert distance() < (0.1 if method == "specedit" else 0.5) * before  # An averaged key is not the prompt's.


@pytest.mark.parametrize("method", ["specedit", "rome", "pmet", "specedit-rect", "prune", "specedit-alphaedit"])
def test_one_fact_changes_only_its_window(tiny, sample_facts, method):
    editor = editor_for(tiny, method=method, **{"solve.null_threshold": 9})
    for fact in sample_facts[:5]:
        edits, before = edits_of([fact], [], editor.settings), editor.weights
        targets = editor.targets(edits)
        editor.commit(editor.solve(edits, targets))
        first, last = targets.windows[0].tolist()
        assert [n for n in LAYERS if not torch.equal(before[n], editor.weights[n])] == list(range(first, last + 1))
        assert all(weight.isfinite().all() for weight in editor.weights.values())
