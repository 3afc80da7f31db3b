from dataclasses import replace

import pytest
import torch

from factwright.evaluation.cases import score_cases
from factwright.evaluation.likelihood import likelihoods, perplexity
from factwright.evaluation.summary import summarise
from factwright.facts.record import Edit, Fact, Neighbour
from factwright.model.tokens import Continuation
from tests import plain_scoring
from tests.tiny import sample_records


def test_batched_scores_equal_plain_ones(any_tiny, sample_facts):
    expected = plain_scoring.counterfact_metrics(any_tiny.network, any_tiny.tokenizer, sample_records()[:20])
    assert 0 < expected["score"] < 100
    assert summarise(score_cases(any_tiny, sample_facts[:20]), 9.0) == pytest.approx(expected | {"perplexity": 9.0})


def test_perplexity_equals_the_networks_own_loss(any_tiny, monkeypatch):
    monkeypatch.setattr(any_tiny, "batch_tokens", 30)
    documents = [list(range(1, 60)), [1, 2, 9], [7, 7], [7, 7]]
    assert perplexity(any_tiny, documents) == pytest.approx(plain_scoring.perplexity(any_tiny.network, documents), 1e-4)


def test_accuracy_is_whole_only_for_the_greedy_answer(tiny):
    greedy = tiny.network.generate(torch.tensor([[5, 6]], device=tiny.device), max_new_tokens=4)[0, 2:].tolist()
    right, wrong = Continuation((5, 6), tuple(greedy)), Continuation((5, 6), (*greedy[:3], greedy[3] ^ 1))
    found = likelihoods(tiny, [right, wrong], "")
    assert (found[right].accuracy, found[wrong].accuracy) == (1, 0.75)


def test_zsre_counts_tokens_where_counterfact_compares_answers(tiny, monkeypatch):
    def always_the(model, batch, rows):
        logits = torch.zeros(len(rows), 700, device=model.device)
        return logits.index_fill_(1, torch.tensor(model.tokenize([" the"])["input_ids"][0], device=model.device), 9)

    monkeypatch.setattr("factwright.evaluation.likelihood.logits_at", always_the)
    fact = Fact(1, Edit("Lyon is", "Lyon", 0, "in the"), "of", ("So Lyon is",), (Neighbour("Nice is", "the"),))
    assert score_cases(tiny, [replace(fact, scoring="tokens")]).row(0) == (50, 50, 100, 0, 0)
    assert score_cases(tiny, [fact]).row(0) == (100, 100, 100, 0, 0)


def test_what_cannot_be_scored_is_null(tiny):
    figures = summarise(score_cases(tiny, [Fact(1, Edit("Lyon is in", "Lyon", 0, "Peru"))]), float("inf"))
    assert {name for name, value in figures.items() if value is not None} == {"answer_accuracy"}
