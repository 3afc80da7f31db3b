"""An edit on a GPU, in its coarser formats or spread over devices, beside the same edit on the CPU."""

import pytest
import torch

from factwright.editing.rounds import RoundEditor
from factwright.editing.sentences import build_sentences
from factwright.editing.targets import search_targets
from factwright.errors import FactwrightError, InputError
from factwright.evaluation.likelihood import perplexity
from factwright.model.sampling import sample
from factwright.settings.parsing import make_settings
from factwright.statistics.gradients import gradient_moments
from factwright.statistics.moments import key_moments
from tests.conftest import load
from tests.test_editing import PREFIXES
from tests.tiny import ARCHITECTURES, WITH_BOS, save_tiny

TEXT = torch.randint(1, 700, (40, 32), generator=torch.Generator().manual_seed(0)).tolist()


def gpus(count):
    return pytest.mark.skipif(torch.cuda.device_count() < count, reason=f"needs {count} CUDA device(s)")


def edit(model, facts, method="specedit"):
    """The change to two layers after two rounds, and the perplexity that it leaves."""
    settings = make_settings({"method": method, "layers": [1, 2], "solve.strength": 20, "targets.steps": 4})
    editor = RoundEditor(
        model, settings, key_moments(model, TEXT, [1, 2]), PREFIXES, gradient_moments(model, TEXT[:4], [1, 2])
    )
    for some in (facts[:3], facts[3:6]):
        edits = [fact.edit for fact in some]
        editor.commit(editor.solve(edits, editor.targets(edits)))
    change = [(editor.weights[layer] - base).cpu() for layer, base in model.base_weights([1, 2]).items()]
    with model.using(model.as_exported(editor.weights)):
        return torch.stack(change), perplexity(model, TEXT)


def distance(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize(
    "device",
    [pytest.param(names, marks=gpus(1)) for names in ("cuda", "cuda:0,cpu", "cpu,cuda:0")]
    + [pytest.param("cuda:1,cuda:0", marks=gpus(2))],
)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_devices_change_no_edit(tmp_path, sample_facts, architecture, device):
    folder = save_tiny(tmp_path, architecture, bos=architecture in WITH_BOS)
    plain, placed = load(folder, device="cpu"), load(folder, device=device)
    assert len({mlp.weight.device for mlp in placed.mlps}) == len(device.split(","))
    assert placed.fingerprint == plain.fingerprint
    assert sample(placed, [[5], [6]], 8, seed=0) == sample(plain, [[5], [6]], 8, seed=0)
    for method in ("default", "specedit", "specedit-rect", "rome", "pmet"):
        (expected, before), (found, after) = (edit(model, sample_facts, method) for model in (plain, placed))
        assert distance(found, expected) < (0.02 if "rect" in method else 2e-3)  # RECT's cut is a step.
        assert after == pytest.approx(before, rel=1e-3)


@gpus(1)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_coarser_products_give_nearly_the_same_edit_and_repeat_exactly(tmp_path, sample_facts, architecture, dtype):
    folder = save_tiny(tmp_path, architecture, dtype=dtype)
    exact, quick = load(folder), load(folder, "auto")
    assert exact.network.dtype == torch.float32
    assert {weight.dtype for weight in quick.network.parameters()} == {
        dtype if dtype == torch.bfloat16 else torch.float32
    }
    assert (quick.fingerprint, quick.state_key != exact.state_key) == (exact.fingerprint, True)
    (expected, before), (found, after) = edit(exact, sample_facts), edit(quick, sample_facts)
    assert distance(found, expected) < (0.15 if dtype == torch.bfloat16 else 0.01)
    assert after == pytest.approx(before, rel=0.01)
    assert torch.equal(edit(quick, sample_facts)[0], found)


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_with_no_gpu_bf16_passes_and_the_hooks_between_devices_still_run(
    tmp_path, sample_facts, architecture, monkeypatch
):
    folder = save_tiny(tmp_path, architecture, dtype=torch.bfloat16)
    expected, _ = edit(load(folder, device="cpu"), sample_facts)
    # torch takes any index for the CPU, and copies a tensor that is moved there.
    monkeypatch.setattr("factwright.model.placement.named_devices", lambda _: [torch.device("cpu", n) for n in (0, 1)])
    spread = load(folder, device="cpu")
    assert distance(edit(spread, sample_facts)[0], expected) < 1e-4
    monkeypatch.setattr("factwright.model.loading.place", lambda *_: None)
    coarse = load(folder, "auto")
    assert 0 < distance(edit(coarse, sample_facts)[0], expected) < 0.3
    assert {weight.dtype for weight in coarse.network.parameters()} == {torch.bfloat16}


@gpus(1)
def test_bf16_hides_no_reason_to_refuse_a_model(tmp_path):
    with pytest.raises(InputError, match="normalise or scale"):
        load(save_tiny(tmp_path, "olmo2", dtype=torch.bfloat16, intermediate_size=16), "auto")


def test_a_search_that_runs_out_of_memory_goes_on_in_smaller_batches(tiny_folder, sample_facts):
    model, settings = (
        load(tiny_folder, batch_tokens=4096),
        make_settings({"method": "memit", "targets.steps": 2}).targets,
    )
    facts = build_sentences(model, [fact.edit for fact in sample_facts[:40]], PREFIXES)
    expected = search_targets(model, facts, [1], settings).states

    def hold(_block, inputs):
        if inputs[0].shape[1] > room:
            raise torch.OutOfMemoryError

    model.blocks[0].register_forward_pre_hook(hold)
    room = 400
    assert distance(search_targets(model, facts, [1], settings).states, expected) < 1e-3
    assert model.batch_tokens < 4096
    room = 0
    with pytest.raises(FactwrightError, match="out of memory at 32 tokens"):
        search_targets(model, facts, [1], settings)
