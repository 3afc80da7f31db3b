"""The Python editor, on a tiny model in memory."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from factwright import Editor, Fact
from factwright.editing.guard import PerplexityWatch
from factwright.errors import GuardStopError, InputError
from factwright.evaluation.likelihood import perplexity
from tests.rewording import Scripted

SETTINGS = {"corpus": {"guard_tokens": 64, "perplexity_tokens": 64}, "solve.strength": 20, "round_size": 2}
LYON, NICE, METZ = Fact("Lyon is in", "Peru"), Fact("Where is Nice?", "Chad"), Fact("{} is in", "Mali", "Metz")


@pytest.fixture
def editor_for(tiny_folder):
    def editor_for(method="default", dtype=torch.float32, **settings):
        network = AutoModelForCausalLM.from_pretrained(tiny_folder, dtype=dtype).train()
        return Editor(network, AutoTokenizer.from_pretrained(tiny_folder), method, SETTINGS | settings), network

    return editor_for


def weights(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


@pytest.mark.parametrize(("method", "dtype"), [("default", torch.float32), ("prune", torch.bfloat16)])
def test_each_edit_is_undone_bit_for_bit(editor_for, method, dtype):
    editor, network = editor_for(method, dtype)
    states = [weights(network)]
    for facts in (LYON, [NICE, METZ]):
        outcome = editor.edit(facts)
        states.append(weights(network))
        assert not torch.equal(*states[-2:])
    assert [(fact.prompt, fact.subject) for fact in outcome.written] == [
        ("Where is Nice?", "Nice"),
        ("Metz is in", "Metz"),
    ]
    assert 0.5 < outcome.perplexity_ratio < 1.5
    assert (network.training, network.dtype) == (True, dtype)
    assert all(parameter.requires_grad and parameter.grad is None for parameter in network.parameters())
    for state in states[1::-1]:
        editor.undo()
        assert torch.equal(weights(network), state)
    with pytest.raises(InputError, match="no edit to undo"):
        editor.undo()


def test_a_later_answer_replaces_the_earlier_and_undo_brings_that_back(editor_for):
    (editor, network), later = editor_for(), Fact("Lyon is in", "Chad", "Lyon")
    editor.edit([LYON, NICE])
    earlier, before = editor.facts, weights(network)
    assert editor.edit([Fact("Lyon is in", "Mali"), later]).written == [later]
    assert editor.facts == [earlier[1], later]
    first = weights(network)
    editor.undo()
    assert editor.facts == earlier
    assert torch.equal(weights(network), before)
    editor.edit(later)
    assert torch.equal(weights(network), first)


def test_rephrasings_change_the_edit(editor_for, monkeypatch):
    monkeypatch.setattr("factwright.editor.source_for", lambda *_: Scripted())
    (plain, first), (reworded, second) = editor_for(), editor_for(rephrase={"count": 2, "spare_words": 2})
    assert plain.edit(LYON).written == reworded.edit(LYON).written
    assert not torch.allclose(weights(first), weights(second))


def test_the_watch_reads_all_its_text_unless_the_start_shows_the_model_far_from_the_limit(tiny):
    documents = [list(range(start, start + 60)) for start in range(1, 600, 60)]
    watch, unedited = PerplexityWatch(tiny, documents), perplexity(tiny, documents)
    with tiny.using({1: tiny.mlps[1].weight * 1.2}):
        whole = pytest.approx(perplexity(tiny, documents) / unedited, rel=1e-6)
        assert watch.ratio(limit=1.5, facts=1) != whole
        assert watch.ratio(limit=1.01, facts=1) == whole
        assert watch.ratio(limit=1.5, facts=100) == whole


def test_a_call_that_fails_writes_nothing(editor_for, monkeypatch):
    (editor, network), (other, expected) = editor_for(), editor_for()
    before = weights(network)
    with pytest.raises(InputError, match="row 2: it has no answer"):
        editor.edit([LYON, Fact("Nice is in", "")])
    with monkeypatch.context() as patched, pytest.raises(GuardStopError, match="Nothing was written"):
        patched.setattr("factwright.editor.PerplexityWatch.ratio", lambda *_, found=iter([1.0, 1e9]): next(found))  # noqa: B008
        editor.edit([LYON, NICE, METZ])
    assert torch.equal(weights(network), before)
    assert editor.edit(METZ) == other.edit(METZ)
    assert torch.equal(weights(network), weights(expected))
    with pytest.raises(InputError, match="float16"):
        editor_for(dtype=torch.float16)
