from dataclasses import replace

import pytest
import torch

from factwright.editing.guard import objection
from factwright.editing.keys import KeyReader
from factwright.editing.rounds import RoundEditor
from factwright.editing.sentences import build_sentences, sample_prefixes
from factwright.editing.targets import search_targets
from factwright.facts.record import Edit
from factwright.settings.parsing import make_settings
from factwright.solvers.least_squares import Update
from tests.plain_search import plain_natural_shifts, plain_target

PREFIXES = ["It rained.", "We left at noon.", "No.", "The city is far from here.", "So it was."]
AWKWARD = [
    Edit("The is a word of", "The", 0, "Peru"),  # One token, at position 0 where there is no BOS.
    Edit("The city of Lyon", "Lyon", 12, "lies in Peru"),  # The subject ends the prompt.
    Edit("The city of Lyon is in", "Lyon", 12, "Chad"),  # The same subject again.
    Edit("The city of Lyon Sud is in", "Lyon Sud", 12, "Chad"),  # It runs through the others' site.
]
METRICS = {layer: torch.linspace(0.2, 5 + layer, 32).diag() for layer in range(3)}


def plain_reading(model, sentence, key_layer, state_layer):
    found = {}
    with (
        model.mlps[key_layer].projection.register_forward_pre_hook(lambda _, x: found.update(key=x[0])),
        model.blocks[state_layer].register_forward_hook(lambda _, __, y: found.update(state=y)),
    ):
        model.network(torch.tensor([sentence.text.inputs], device=model.device))
    return found["key"][0, sentence.site], found["state"][0, sentence.site]


def editor_for(model, **values):
    moments = dict.fromkeys([0, 2], torch.eye(model.key_width))
    return RoundEditor(model, make_settings({"method": "specedit", "solve.strength": 1e-3} | values), moments, PREFIXES)


@pytest.mark.parametrize(
    ("schedule", "method", "layer"),
    [("reference", "memit", 1), ("fast", "memit", 0), ("fast", "rome", 2), ("fast", "pmet", 1), ("fast", "pmet", 0)],
)
def test_the_packed_search_equals_the_plain_one(any_tiny, sample_facts, schedule, method, layer):
    settings = make_settings({"method": method, "targets": {"schedule": schedule, "steps": 7}}).targets
    if schedule == "reference":
        settings = settings.model_copy(update={"rate": 0.05})  # A tiny model's states are tiny too.
    facts = build_sentences(any_tiny, [fact.edit for fact in sample_facts[:3]] + AWKWARD, PREFIXES)
    # Half the facts stop early, and the others go on without them.
    stop = search_targets(any_tiny, facts, [layer], settings.model_copy(update={"steps": 3})).losses.quantile(0.4)
    settings = settings.model_copy(update={"stop_loss": stop.item()})
    found = search_targets(any_tiny, facts, [layer], settings)
    expected = torch.stack([plain_target(any_tiny, layer, fact, settings) for fact in facts])
    assert ((found.states - expected).norm(dim=1) / expected.norm(dim=1)).max() < 1e-3
    assert (found.losses < stop).any()


@pytest.mark.parametrize("layers", [[1], [0, 2]])
def test_the_natural_search_equals_the_plain_one(tiny, sample_facts, layers):
    facts = build_sentences(tiny, [fact.edit for fact in sample_facts[:3]] + AWKWARD, PREFIXES)
    settings = make_settings({"targets": {"steps": 9, "stop_loss": 15}}).targets
    found = search_targets(tiny, facts, layers, settings, METRICS)
    expected = torch.stack([plain_natural_shifts(tiny, layers, fact, settings, METRICS) for fact in facts])
    assert ((found.states - expected).norm(dim=-1) / expected.norm(dim=-1)).max() < 1e-3
    assert 0 < (found.losses < 15).sum() < len(facts)


@pytest.mark.parametrize("method", ["default", "memit"])
def test_a_group_shares_one_shift_and_moves_no_other_fact(tiny, method):
    settings = make_settings({"method": method, "targets.steps": 4}).targets
    grouped = [replace(edit, group=edit.subject) for edit in (AWKWARD[1], AWKWARD[3], AWKWARD[2])]
    apart, together = (
        search_targets(
            tiny, build_sentences(tiny, edits, PREFIXES), [1], settings, METRICS if method == "default" else None
        )
        for edits in ([replace(edit, group=None) for edit in grouped], grouped)
    )
    assert not torch.allclose(apart.states[0], apart.states[2], atol=1e-2)
    torch.testing.assert_close(together.states[0], together.states[2])
    torch.testing.assert_close(together.states[1], apart.states[1], atol=1e-3, rtol=0)


def test_rephrasings_join_the_search_and_the_keys(tiny):
    edits = [replace(AWKWARD[2], rephrasings=("Lyon lies in", "They put Lyon in")), AWKWARD[3]]
    facts = build_sentences(tiny, edits, PREFIXES, rephrased=3)
    texts = [tiny.tokenizer.decode(sentence.text.prompt) for sentence in facts[0].contexts]
    assert texts[:4] == [
        "The city of Lyon is in",
        "It rained. Lyon lies in",
        "It rained. The city of Lyon is in",
        "We left at noon. They put Lyon in",
    ]
    assert all(tiny.tokenizer.decode(sentence.to_site).endswith("Lyon") for sentence in facts[0].contexts)
    settings = make_settings({"method": "memit", "rephrase.count": 3, "targets.steps": 5}).targets
    assert (facts[1].searched, settings.sentences_per_step) == (9, 2)
    found = search_targets(tiny, facts, [1], settings).states
    torch.testing.assert_close(
        found, torch.stack([plain_target(tiny, 1, fact, settings) for fact in facts]), atol=1e-3, rtol=0
    )
    keys = KeyReader(tiny, facts, 9).read(1).keys
    torch.testing.assert_close(keys[0, 3], plain_reading(tiny, facts[0].contexts[3], 1, 1)[0], atol=1e-4, rtol=1e-4)


def test_the_batch_size_changes_no_target(tiny, sample_facts, monkeypatch):
    facts = build_sentences(tiny, [fact.edit for fact in sample_facts[:6]], PREFIXES)
    together = search_targets(tiny, facts, [1], make_settings({}).targets, METRICS)
    monkeypatch.setattr(tiny, "batch_tokens", 1)
    apart = search_targets(tiny, facts, [1], make_settings({}).targets, METRICS)
    torch.testing.assert_close(apart.states, together.states, atol=1e-3, rtol=0)


def test_no_state_is_taken_from_the_attention_sink(tiny):
    assert len(tiny.tokenize(["The"])["input_ids"][0]) == 1
    (fact,) = build_sentences(tiny, AWKWARD[:1], PREFIXES)
    assert (fact.contexts[0].site, fact.subject.site) == (1, 1)
    assert tiny.tokenizer.decode(fact.contexts[1].to_site) == "It rained. The"


def test_more_prefixes_extend_fewer(tiny):
    assert sample_prefixes(tiny, 9, seed=0)[:5] == sample_prefixes(tiny, 5, seed=0)
    assert len(set(sample_prefixes(tiny, 9, seed=0))) == 9


def test_a_prefix_that_only_repeats_itself_is_not_the_first(tiny, monkeypatch):
    texts = ["The A A A.", "It was a fine day.", "So so so.", "We all went home then."]
    monkeypatch.setattr("factwright.editing.sentences.sample", lambda *_, **__: tiny.tokenize(texts)["input_ids"])
    assert sample_prefixes(tiny, 4, seed=0) == [texts[index] for index in (1, 3, 0, 2)]


@pytest.mark.parametrize("stacked", [1, 4])
def test_keys_and_states_follow_the_updates_below_them(any_tiny, stacked):
    facts = build_sentences(any_tiny, AWKWARD, PREFIXES)
    reader, lasts = KeyReader(any_tiny, facts, stacked), torch.full([len(facts)], 2)
    reader.read(0)
    weight = any_tiny.mlps[0].weight
    reader.add(Update(torch.eye(len(weight)).to(weight), weight))
    keys, states = reader.read(2).keys, reader.states(lasts)
    with any_tiny.using({0: weight * 2}):
        plain = [[plain_reading(any_tiny, sentence, 2, 2) for sentence in fact.contexts] for fact in facts]
    each = torch.stack([torch.stack([key for key, _ in fact]) for fact in plain])
    expected = each[:, :stacked] if stacked > 1 else (each[:, 0] / 2 + each[:, 1:].mean(1) / 2)[:, None]
    torch.testing.assert_close(keys, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(states, torch.stack([fact[0][1] for fact in plain]), atol=1e-4, rtol=1e-4)


def test_a_round_takes_each_state_to_its_target_and_leaves_the_model_alone(any_tiny, sample_facts):
    edits, editor = [fact.edit for fact in sample_facts[:3]], editor_for(any_tiny, method="specedit")
    bare = [fact.contexts[0] for fact in build_sentences(any_tiny, edits, PREFIXES)]
    targets = editor.targets(edits)

    def distance():
        states = torch.stack([plain_reading(any_tiny, sentence, 2, 2)[1] for sentence in bare])
        return (states.cpu() - targets.states).norm()

    before = distance()
    editor.commit(editor.solve(edits, targets))
    assert distance() == before
    with any_tiny.using(editor.weights):
        assert distance() < 0.05 * before


@pytest.mark.parametrize("method", ["memit", "specedit", "alphaedit"])
def test_the_other_tokens_of_a_prompt_can_be_held_still(tiny, method):
    def moved(other_tokens):
        solve = {"other_tokens": other_tokens, "null_threshold": 2, "null_ridge": 1e-3}
        editor, edits = editor_for(tiny, method=method, solve=solve), AWKWARD[2:3]
        update = editor.solve(edits, editor.targets(edits)).updates[0]
        bare = build_sentences(tiny, edits, PREFIXES)[0].contexts[0]
        keys = [plain_reading(tiny, replace(bare, site=bare.site + offset), 0, 0)[0] for offset in (0, -1, 1)]
        return (torch.stack(keys) @ update.inputs.T).abs()[:, 0]

    held, free = moved("held"), moved("free")
    assert held[0] > 0.5 * free[0]
    assert held[1:].sum() < 0.1 * free[1:].sum()


@pytest.mark.parametrize("window", ["fixed", "dynamic"])
def test_each_layer_adds_its_own_shift_whatever_earlier_rounds_spilled(tiny, sample_facts, window):
    settings = make_settings({"solve.strength": 1e-4, "solve.stacked_keys": 1, "layers": [0, 1, 2], "window": window})
    editor = RoundEditor(tiny, settings, dict.fromkeys(METRICS, torch.eye(tiny.key_width)), PREFIXES, METRICS)
    for facts in (sample_facts[:4], sample_facts[4:8]):
        targets = editor.targets(edits := [fact.edit for fact in facts])
        editor.commit(solved := editor.solve(edits, targets))
    assert (targets.states == 0).all(-1).any() == (window == "dynamic")
    for layer, places in solved.places.items():
        added = solved.keys[layer][:, 0] @ (editor.weights[layer] - tiny.mlps[layer].weight).T
        expected = targets.states[places, layer]
        assert (added.cpu() - expected).norm() <= 0.02 * expected.norm()


def test_rome_takes_the_averaged_key_exactly_to_its_target(tiny, sample_facts):
    edits = [fact.edit for fact in sample_facts[:3]]
    editor = RoundEditor(tiny, make_settings({"method": "rome"}), {1: torch.eye(tiny.key_width)}, PREFIXES)
    targets = editor.targets(edits)
    solved = editor.solve(edits, targets)
    with tiny.using(editor.weights_after(solved)):
        output = tiny.mlps[1].projection(solved.keys[1][-1, 0])
    torch.testing.assert_close(output.cpu(), targets.states[-1], atol=1e-4, rtol=0)


def test_pmet_divides_the_mlps_error_by_the_root_of_the_layers_left(tiny, sample_facts):
    edits, editor = [sample_facts[0].edit], editor_for(tiny, method="pmet")
    targets = editor.targets(edits)
    key, _ = plain_reading(tiny, build_sentences(tiny, edits, PREFIXES)[0].contexts[0], 2, 2)
    expected = (targets.states.to(key) - tiny.mlps[2].projection(key)) / 2**0.5
    torch.testing.assert_close(editor.solve(edits, targets).updates[0].outputs, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("model", "moves"), [("edited", True), ("unedited", False)])
def test_targets_see_earlier_rounds_only_when_asked(tiny, sample_facts, model, moves):
    first, second = [sample_facts[0].edit], [sample_facts[1].edit]
    editor = editor_for(tiny, **{"targets.model": model})
    before = editor.targets(second).states
    editor.commit(editor.solve(first, editor.targets(first)))
    assert torch.equal(editor.targets(second).states, before) != moves


@pytest.mark.parametrize(
    ("weight", "perplexity", "enabled", "cause"),
    [
        (1.0, 15.0, True, None),
        (1.0, 15.1, True, "to 1.51 times the unedited model's"),
        (1.0, float("inf"), False, None),
        (1.0, float("nan"), True, "non-finite"),
        (float("inf"), 10.0, False, "non-finite"),
    ],
)
def test_the_guard(weight, perplexity, enabled, cause):
    found = objection({0: torch.tensor([weight])}, perplexity / 10, [], make_settings({"guard.enabled": enabled}))
    assert found is None if cause is None else cause in found.cause and "solve.strength" in found.remedy
