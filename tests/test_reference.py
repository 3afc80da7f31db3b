"""With the reference schedule, the editor gives EasyEdit's numbers on pretrained models."""

from itertools import islice
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from factwright.editing.rounds import RoundEditor
from factwright.facts.reading import read_facts
from factwright.model.loading import load_model
from factwright.settings.parsing import make_settings
from factwright.statistics.documents import read_documents
from factwright.statistics.moments import key_moments

# Inputs of the reference run, without which its numbers cannot be reproduced.
PREFIXES = [
    "The first time I saw the new trailer for.",
    "Therefore, the only way to get the most.",
    "Because of this, we are not able to.",
    "I have been working on this for a while.",
    "You can find out more about the project here.",
]
MODELS = {
    "gpt2": ("openai-community/gpt2", [2, 3, 4], 20756),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", [4, 5, 6], 21405),
}


@pytest.fixture(scope="module", params=MODELS)
def case(request, shared):
    name, layers, token_count = MODELS[request.param]
    values = {
        "model.name": name,
        "facts": {"source": str(shared / "data/counterfact_dev_10000.json"), "limit": 7},
        "contexts.prefixes": PREFIXES,
        "targets.schedule": "reference",
        "hardware.device": "cpu",
    }
    settings = make_settings(values)
    model = load_model(settings.model, settings.hardware)
    articles = islice(read_documents(str(shared / "data/wikipedia.parquet")), 100)
    text = [tokens[:256] for tokens in model.tokenize([article[:5000] for article in articles])["input_ids"]]
    assert sum(map(len, text)) == token_count
    return SimpleNamespace(
        values=values,
        model=model,
        moments=key_moments(model, text, layers),
        edits=[fact.edit for fact in read_facts(settings.facts)[1:]],
        expected=load_file(shared / f"reference/{request.param}.safetensors"),
    )


def editor_for(case, method):
    return RoundEditor(case.model, make_settings(case.values | {"method": method}), case.moments, PREFIXES)


def relative_error(found, expected, dim=None):
    return ((found.cpu() - expected).norm(dim=dim) / expected.norm(dim=dim)).max().item()


def test_moment_diagonals(case):
    for layer, moment in case.moments.items():
        assert relative_error(moment.diagonal(), case.expected[f"moment_diagonal.{layer}"]) < 1e-4
        assert torch.equal(moment, moment.T)


class LogSoftmaxInSixteenLanes(torch.autograd.Function):
    """torch's CPU kernel as it rounds with AVX-512, which is how the reference tensors were rounded.

    The kernel sums the vocabulary in one float32 accumulator for each SIMD lane, and drops terms that are
    too small to register. gpt2's targets feel that: with AVX2's eight lanes they move by 3e-4.
    """

    @staticmethod
    def total(terms):
        lanes = (torch.arange(terms.shape[-1]) % 16).expand_as(terms)
        return torch.zeros(len(terms), 16).scatter_add_(1, lanes, terms).sum(1, keepdim=True)

    @staticmethod
    def forward(context, logits):
        logits = logits - logits.amax(1, keepdim=True)
        scores = logits - LogSoftmaxInSixteenLanes.total(logits.exp()).log()
        context.save_for_backward(scores)
        return scores

    @staticmethod
    def backward(context, gradient):
        return gradient - context.saved_tensors[0].exp() * LogSoftmaxInSixteenLanes.total(gradient)


def test_targets(case, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "log_softmax", lambda logits, _dim: LogSoftmaxInSixteenLanes.apply(logits))
    monkeypatch.setattr(torch, "log_softmax", lambda logits, dim, out: out.copy_(logits.log_softmax(dim)))
    targets = editor_for(case, "memit").targets(case.edits[:3])
    assert relative_error(targets.states, case.expected["targets.round1"], dim=1) < 1e-4


@pytest.mark.parametrize(("method", "tolerance"), [("memit", 2e-3), ("alphaedit", 1e-2)])
def test_weights_after_each_of_two_rounds(case, method, tolerance):
    editor = editor_for(case, method)
    for number, edits in enumerate([case.edits[:3], case.edits[3:]], start=1):
        editor.commit(editor.solve(edits, editor.targets(edits)))
        for layer, base in case.model.base_weights(editor.layers).items():
            change = (editor.weights[layer] - base)[:8]
            assert relative_error(change, case.expected[f"{method}.round{number}.{layer}"]) < tolerance
