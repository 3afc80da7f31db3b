import json
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from factwright.errors import InputError
from factwright.model.passes import keys_at, logits_at, states_after
from factwright.model.sampling import complete, sample
from factwright.model.scores import log_probabilities
from factwright.model.tokens import encode_answers, last_token_positions
from factwright.model.tree import TokenTree, in_groups
from tests.conftest import load
from tests.tiny import WITH_BOS, save_tiny

# Few distinct tokens, so that sequences often share their openings; long enough to span several tiles.
sequences = st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=70), min_size=1, max_size=6)


def plain_logits(model, sequence):
    return model.network(torch.tensor([sequence], device=model.device)).logits[0]


@given(sequences)
def test_packed_logits_equal_each_sequences_own(any_tiny, sequences):
    tree = TokenTree(sequences)
    logits = logits_at(any_tiny, tree.batch(any_tiny.device), torch.arange(len(tree), device=any_tiny.device))
    for sequence, path in zip(sequences, tree.paths, strict=True):
        torch.testing.assert_close(logits[path], plain_logits(any_tiny, sequence), atol=1e-4, rtol=1e-4)


def test_a_shared_opening_runs_once_unless_it_forks():
    assert len(TokenTree([[1, 2, 3], [1, 2, 4]])) == 4
    assert len(TokenTree([[1, 2, 3], [1, 2, 4]], forks=[(1, 0), (1, 1)])) == 5


def test_a_pass_runs_only_the_blocks_it_needs(tiny):
    batch = TokenTree([[1, 2, 3]]).batch(tiny.device)
    states, ran = states_after(tiny, batch, 0), []
    hooks = [block.register_forward_pre_hook(lambda *_, i=i: ran.append(i)) for i, block in enumerate(tiny.blocks)]
    keys = keys_at(tiny, batch, [2], start=1, states=states)
    for hook in hooks:
        hook.remove()
    assert ran == [1, 2]
    assert torch.equal(keys[2], keys_at(tiny, batch, [2])[2])


def test_a_failed_pass_leaves_the_model_as_it_was(tiny):
    before, modules = plain_logits(tiny, [1, 2, 3]), list(tiny.network.modules())
    batch, rows = TokenTree([[1, 2]]).batch(tiny.device), torch.tensor([1], device=tiny.device)
    with pytest.raises(RuntimeError), tiny.using({1: tiny.mlps[1].weight * 0}):
        logits_at(tiny, batch, rows, start=2, states=torch.zeros(2, 5, device=tiny.device))
    assert list(tiny.network.modules()) == modules
    assert torch.equal(plain_logits(tiny, [1, 2, 3]), before)


@given(st.lists(st.integers(0, 50)), st.integers(1, 200))
def test_groups_keep_every_item_and_stay_near_the_budget(sizes, budget):
    groups = list(in_groups(sizes, int, budget))
    assert [size for group in groups for size in group] == sizes
    assert all(sum(group) <= budget + max(group) for group in groups)


def test_sampling_with_one_choice_is_greedy_decoding(any_tiny):
    expected = [5, 6]
    while len(expected) < 9:
        expected.append(int(plain_logits(any_tiny, expected)[-1, 1:].argmax()) + 1)  # Token 0 is special.
    assert sample(any_tiny, [[5, 6]], 9, seed=0, top_k=1) == [expected]


@pytest.mark.parametrize("shared", [0, 3])
def test_completions_at_no_temperature_are_greedy_and_end_apart(any_tiny, shared):
    texts, limits = [[5, 6, 7, 8], [5, 6, 7, 9, 10, 11], [5, 6, 7, 12]], [2, 5, 9]
    expected = []
    for text, limit in zip(texts, limits, strict=True):
        expected.append([])
        while len(expected[-1]) < limit and (token := int(plain_logits(any_tiny, text + expected[-1])[-1].argmax())):
            expected[-1].append(token)
    assert complete(any_tiny, texts, shared, limits, [0, 1, 2], temperature=0, lines=99) == expected


def test_a_completion_depends_on_its_own_seed_alone(tiny):
    together = complete(tiny, [[5, 6], [5, 7]], 1, [3, 8], [1, 2], temperature=1, lines=99)
    assert complete(tiny, [[5, 7]], 0, [8], [2], temperature=1, lines=99) == together[1:]
    assert complete(tiny, [[5, 7]], 0, [8], [3], temperature=1, lines=99) != together[1:]


def test_samples_follow_the_models_distribution(tiny):
    drawn = torch.tensor(sample(tiny, [[5]] * 20_000, 2, seed=0))[:, 1]
    expected = plain_logits(tiny, [5])[0, 1:].softmax(0).cpu()
    counts = drawn.bincount(minlength=len(expected) + 1)
    assert counts[0] == 0
    # Chi-square per degree of freedom is 1 ± 0.05 for the right distribution.
    assert ((counts[1:] - 20_000 * expected) ** 2 / (20_000 * expected)).mean() < 1.25


def test_a_sample_depends_on_its_seed_alone(tiny, tiny_folder):
    state = torch.get_rng_state()
    many = sample(tiny, [[5]] * 6, 8, seed=1)
    assert torch.equal(torch.get_rng_state(), state)
    assert sample(load(tiny_folder, batch_tokens=8), [[5]] * 4, 8, seed=1) == many[:4]
    assert sample(tiny, [[5]] * 6, 8, seed=2) != many


def test_tokens_of_a_prompt_its_answer_and_its_subject(any_tiny):
    prompt = "A <s> sign in Zürich, it says"
    (text,) = encode_answers(any_tiny, [(prompt, "St. Louis")])
    (site,) = last_token_positions(any_tiny, [(prompt, prompt.index(","))])
    opening = len(any_tiny.opening)
    assert any_tiny.opening == ([0] if any_tiny.network.config.model_type in WITH_BOS else [])
    assert 0 not in text.prompt[opening:]
    assert any_tiny.tokenizer.decode(text.answer) == " St. Louis"
    assert any_tiny.tokenizer.decode(text.prompt[opening : site + 1]) == "A <s> sign in Zürich"


def test_a_fingerprint_follows_content_and_not_the_folder(tiny, tiny_folder, tmp_path):
    assert load(shutil.copytree(tiny_folder, tmp_path / "copy")).fingerprint == tiny.fingerprint
    assert load(save_tiny(tmp_path / "weights", seed=1)).weights_fingerprint != tiny.weights_fingerprint
    for other in (save_tiny(tmp_path / "config", layer_norm_epsilon=0.1), save_tiny(tmp_path / "bos", bos=True)):
        assert load(other).weights_fingerprint == tiny.weights_fingerprint
        assert load(other).fingerprint != tiny.fingerprint


@pytest.mark.parametrize(
    ("architecture", "reason"),
    [
        ("mixtral", "one dense MLP"),
        ("qwen2_moe", "one dense MLP"),
        ("gemma2", "soft-capped"),
        ("olmo2", "normalise or scale"),
        ("gemma3_text", "normalise or scale"),
        ("bloom", "one attention module"),
        ("opt", "one stack of blocks"),
    ],
)
def test_what_would_be_edited_wrongly_is_refused_by_name(tmp_path, architecture, reason):
    small = {"intermediate_size": 16, "num_key_value_heads": 2, "head_dim": 8, "moe_intermediate_size": 8}
    with pytest.raises(InputError, match=f"{architecture} model.*{reason}"):
        load(save_tiny(tmp_path, architecture, **small))


def test_quantised_weights_are_refused_by_name(tiny_folder, tmp_path):
    path = shutil.copytree(tiny_folder, tmp_path / "small") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": {"quant_method": "gptq"}}))
    with pytest.raises(InputError, match="quantised"):
        load(path.parent)


def test_pickled_weights_are_never_loaded(tiny, tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "pickled")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="safetensors"):
        load(folder)


@pytest.mark.parametrize("whole", [[], [3, 0]])
def test_log_probabilities_in_place_have_autograds_gradient(whole):
    torch.manual_seed(0)
    logits, whole = torch.randn(4, 9, requires_grad=True), torch.tensor(whole, dtype=torch.long)
    rows, tokens = torch.tensor([[0, 0, 1], [2, 0, 0]]), torch.tensor([[5, 5, 2], [8, 1, -1]])
    scores = logits.log_softmax(-1)
    expected, found = (scores[rows, tokens], scores[whole]), log_probabilities(logits.clone(), rows, tokens, whole)
    weights = [torch.randn_like(each) for each in expected]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, logits, weights) for each in (found, expected)))


def test_a_long_text_and_a_short_one_get_the_networks_own_logits_and_leave_it_as_it_was(tiny, monkeypatch):
    monkeypatch.setattr("factwright.model.attention._LONG_TILE", 48)
    for length in (5, 100):
        tokens = torch.arange(length, device=tiny.device)
        found = logits_at(tiny, TokenTree([tokens.tolist()]).batch(tiny.device), tokens)
        assert not any("forward" in vars(module) for module in tiny.network.modules())
        torch.testing.assert_close(found, tiny.network(tokens[None]).logits[0], atol=1e-4, rtol=1e-4)


def test_a_hub_model_without_safetensors_is_refused_and_not_sent_for_conversion(monkeypatch):
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr("transformers.modeling_utils.cached_file", lambda *_, **__: None)
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda *_, **__: pytest.fail("converted"))
    with pytest.raises(InputError, match="safetensors weights"):
        load("openai-community/gpt2")
