import json
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import hypot, log, log2

import numpy as np
import polars as pl
import pytest
import torch
from torch.distributions import Categorical, kl_divergence

from factwright.evaluation.cases import PORTABILITY, beside_unedited, score_cases
from factwright.evaluation.drift import kl_drift
from factwright.evaluation.generation import fluency, score_generation
from factwright.evaluation.likelihood import likelihoods, perplexity
from factwright.evaluation.references import References
from factwright.evaluation.summary import intervals, summarise
from factwright.facts.record import Consequence, Edit, Fact, Neighbour
from factwright.model.tokens import Continuation, encode_answers
from tests import plain_scoring
from tests.tiny import sample_records


def test_batched_scores_equal_plain_ones(any_tiny, sample_facts):
    expected = plain_scoring.counterfact_metrics(any_tiny.network, any_tiny.tokenizer, sample_records()[:20])
    assert 0 < expected["score"] < 100
    figures = summarise(score_cases(any_tiny, sample_facts[:20]))
    assert {name: figures[name] for name in expected} == pytest.approx(expected)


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
    assert score_cases(tiny, [replace(fact, scoring="tokens")]).row(0)[:5] == (50, 50, 100, 0, 0)
    assert score_cases(tiny, [fact]).row(0)[:5] == (100, 100, 100, 0, 0)
    follows = (Consequence("one_hop", "Lyon has", "in the"), Consequence("inverse_relation", "It has", "the"))
    assert score_cases(tiny, [replace(fact, consequences=follows)]).select(PORTABILITY).row(0) == (50, None, 100)


def test_over_editing_is_the_rise_in_the_new_answers_probability_for_the_neighbours(tiny):
    fact = Fact(
        1, Edit("Lyon is", "Lyon", 0, "in the"), "of", (), (Neighbour("Nice is", "of"), Neighbour("It is", "of"))
    )

    def plain():
        texts = encode_answers(tiny, [("Nice is", "in the"), ("It is", "in the")])
        chances = [tiny.network(torch.tensor([t.inputs], device=tiny.device)).logits[0, -2:].softmax(1) for t in texts]
        return 50 * sum(each[[0, 1], list(texts[0].answer)].prod().item() for each in chances)

    before, was = score_cases(tiny, [fact]), plain()
    with tiny.using({1: tiny.mlps[1].weight * 3}):
        assert beside_unedited(score_cases(tiny, [fact]), before)["over_editing"].item() == pytest.approx(
            plain() - was, rel=1e-3
        )


def test_what_cannot_be_scored_is_null(tiny):
    figures = summarise(score_cases(tiny, [Fact(1, Edit("Lyon is in", "Lyon", 0, "Peru"))]), perplexity=float("inf"))
    assert {name for name, value in figures.items() if value is not None} == {"answer_accuracy"}


def test_locality_is_the_share_of_neighbours_whose_first_choices_stand(tiny, sample_facts):
    before = score_cases(tiny, [*sample_facts[:3], replace(sample_facts[3], neighbours=())])
    choices = before["choices"].to_list()
    choices[1][2][0] += 1
    after = before.with_columns(pl.Series("choices", choices))
    assert beside_unedited(after, before)["locality"].to_list() == [100, 75, 100, None]


def test_drift_is_the_kl_divergence_and_zero_for_an_empty_edit(tiny):
    @contextmanager
    def loaded(factor):
        with tiny.using({1: tiny.mlps[1].weight * factor}):
            yield tiny

    def distribution(factor):
        with loaded(factor):
            return Categorical(logits=tiny.network(torch.tensor([[1, 2, 3]], device=tiny.device)).logits)

    expected = kl_divergence(distribution(1), distribution(3)).mean().item()
    assert kl_drift(partial(loaded, 1), partial(loaded, 3), [[1, 2, 3]]) == pytest.approx(expected, rel=1e-3)
    assert kl_drift(partial(loaded, 1), partial(loaded, 1), [[1, 2, 3]]) == 0


def test_an_interval_is_as_wide_as_the_binomials():
    cases = pl.DataFrame({"efficacy": [0.0, 100.0] * 200, "generalization": 80.0, "specificity": 80.0})
    found = intervals(cases.with_columns(fluency=pl.lit(None, pl.Float64)))
    assert found["efficacy"] == pytest.approx((50 - 4.9, 50 + 4.9), abs=0.6)
    assert found["score"][0] < summarise(cases)["score"] < found["score"][1]
    assert (found["specificity"], found["fluency"]) == ((80, 80), None)


def test_fluency_falls_with_repetition():
    assert fluency("one two three four five six.") == pytest.approx(50 * (2 / 3 * log2(6) + 4 / 3 * log2(5)))
    assert fluency("the the the the the") == 0


def test_consistency_is_the_tf_idf_cosine_with_the_topics_texts(tmp_path, tiny):
    groups = [("Q1", "Lima, Peru"), ("Q2", "Oslo Peru")]
    path = tmp_path / "texts.json"
    path.write_text(json.dumps([{"relation_id": "P", "target_id": q, "samples": [{"text": t}]} for q, t in groups]))
    fitted, rare = References(str(path)), log(3 / 2) + 1
    assert fitted.similarity("P/Q1", "a lima unknown") == pytest.approx(rare / hypot(rare, 1))
    assert (fitted.similarity("P/Q2", "Lima"), fitted.similarity("P/Q3", "Lima")) == (0, None)
    np.save(tmp_path / "idf.npy", [3.0, 4.0])
    (tmp_path / "tfidf_vocab.json").write_text('{"lima": 0, "peru": 1}')
    assert References(str(path)).similarity("P/Q1", "Lima") == pytest.approx(0.6)

    fact = Fact(7, Edit("Lyon is in", "Lyon", 0, "Peru"), generation_prompts=("Lima is", "See Lima"), topic="P/Q1")
    first, second = score_generation(tiny, [fact, replace(fact, topic=None)], fitted).iter_rows(named=True)
    assert [text[:4] for text in first["generated"]] == ["Lima", "See "]
    assert (first["fluency"] > 0, first["consistency"] > 0, second["consistency"]) == (True, True, None)
