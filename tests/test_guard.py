"""The guard in whole runs: what a stop keeps, whom it blames, and what it sets aside."""

import json
from dataclasses import replace

import polars as pl
import pytest
import torch

from factwright.editing import rounds
from factwright.errors import GuardStopError, InputError
from factwright.evaluation.took import lost_facts
from factwright.export.folder import export_model
from factwright.report.charts import charts
from tests.running import run, same_tensors, server  # noqa: F401
from tests.tiny import sample_records


def test_the_guard_keeps_the_last_good_round(run, tmp_path, monkeypatch):
    # A random model has no perplexity to lose, so the damage is scripted: unedited, then each round.
    perplexities = iter([10.0, 14.0, 16.0, 20.0])
    monkeypatch.setattr("factwright.tasks.evaluation.perplexity", lambda *_: next(perplexities, 30.0))
    run(out="watched")
    assert pl.read_parquet(tmp_path / "watched/rounds.parquet")["perplexity_ratio"].to_list() == [1.4, 1.6, 2]
    with pytest.raises(GuardStopError, match=r"Round 2 \(rows 4 to 6 .*perplexity.*solve.strength"):
        run({"guard.enabled": True})
    assert pl.read_parquet(tmp_path / "run/rounds.parquet")["committed"].to_list() == [True, False]
    assert json.loads((tmp_path / "run/metrics.json").read_bytes())["facts"] == 3
    export_model(tmp_path / "run", tmp_path / "stopped")
    export_model(tmp_path / "watched", tmp_path / "first", last_round=1)
    assert same_tensors(tmp_path / "stopped/model.safetensors", tmp_path / "first/model.safetensors")


def test_non_finite_weights_stop_even_an_unguarded_run(run, tmp_path, monkeypatch):
    monkeypatch.setattr("factwright.solvers.layer.corpus_term", lambda moment, *_: moment.double() * torch.nan)
    monkeypatch.setattr("factwright.report.page.charts", charts)
    with pytest.raises(GuardStopError, match=r"Round 1 .*non-finite"):
        run()
    assert "The guard stopped this run" in (tmp_path / "run/report.html").read_text("utf-8")
    report = json.loads((tmp_path / "run/metrics.json").read_bytes())
    assert (report["facts"], report["after"]) == (0, report["before"])


@pytest.fixture
def spoil(monkeypatch):
    """Throw the target of the fact in row 5 far off."""
    find, bad = rounds.find_targets, sample_records()[4]["requested_rewrite"]["subject"]

    def spoil(factor):
        def spoiled(*arguments):
            targets = find(*arguments)
            scales = torch.tensor([[[factor if edit.subject == bad else 1.0]] for edit in arguments[-1]])
            return replace(targets, states=targets.states * scales)

        monkeypatch.setattr(rounds, "find_targets", spoiled)

    return spoil


@pytest.mark.parametrize("factor", [1000.0, torch.nan])
def test_a_bad_fact_is_named_and_can_be_set_aside(run, tmp_path, facts_file, spoil, factor):
    values = {"guard.enabled": True, "guard.max_ratio": 1.1, "layers": [1], "solve.strength": 200}
    records = sample_records()
    run(values | {"facts.source": str(facts_file(records[:4] + records[5:]))})
    patch = (tmp_path / "run/patch.safetensors").read_bytes()
    spoil(factor)
    with pytest.raises(GuardStopError, match=r"came from row 5 \([^;]*guard.set_aside to 1 .*keeps the model"):
        run(values)
    assert (tmp_path / "run/patch.safetensors").read_bytes() == patch
    assert json.loads((tmp_path / "run/stopped/metrics.json").read_bytes())["facts"] == 3

    built = run(values | {"guard.set_aside": 1})
    assert (built["targets"], built["round"], built.get("blame")) == (1, 2, None)
    assert not (tmp_path / "run/stopped").exists()
    assert json.loads((tmp_path / "run/metrics.json").read_bytes())["set_aside"] == [5]
    assert pl.read_parquet(tmp_path / "run/set_aside.parquet").select("row", "round").rows() == [(5, 2)]
    assert pl.read_parquet(tmp_path / "run/cases.parquet")["row"].to_list() == [1, 2, 3, 4, 6, 7, 8, 9]
    assert pl.read_parquet(tmp_path / "run/rounds.parquet")["blamed_rows"].to_list() == [[], [5], [], []]
    built = run(values | {"guard.set_aside": 1, "facts.limit": 12})
    assert (built["targets"], built["round"]) == (1, 1)


def test_a_question_whose_answer_changes_stops_the_run(run, tmp_path, tiny, sample_facts, spoil):
    def greedy(prompt):
        logits = tiny.network(torch.tensor(tiny.tokenize([prompt])["input_ids"], device=tiny.device)).logits
        return tiny.tokenizer.decode(logits[0, -1].argmax())

    prompts = (f"{sample_facts[4].edit.subject} {fact.old_answer}" for fact in sample_facts)
    prompt = next(prompt for prompt in prompts if greedy(prompt)[0] == " " and greedy(prompt)[1:].isalpha())
    path = tmp_path / "questions.json"
    values = {"guard": {"max_ratio": 1000, "questions": str(path)}, "layers": [1], "solve.strength": 2000}
    for content, message in (
        ([{"prompt": prompt}], "row 1: it has no answer"),
        ([{"prompt": prompt, "answer": "Atlantis"}], "row 1: the unedited model does not answer"),
    ):
        path.write_text(json.dumps(content))
        with pytest.raises(InputError, match=message):
            run(values)
    path.write_text(json.dumps([{"Prompt": prompt, "Answer": greedy(prompt)}]))
    spoil(1000.0)
    with pytest.raises(GuardStopError, match=r"Round 2 .*changes the answer to .*row 1\)\. The damage came from row 5"):
        run(values)


def test_a_loss_is_a_fact_that_held_and_is_still_wanted():
    def cases(*rows):
        return pl.DataFrame(rows, ["row", "prompt", "target", "answer_accuracy_after"], orient="row")

    earlier = cases(*[(0, prompt, "x", 100) for prompt in ("deleted", "kept", "lost", "corrected", "aside")])
    now = cases((1, "kept", "x", 100), (2, "lost", "x", 0), (3, "corrected", "y", 0), (5, "new", "x", 0))
    assert lost_facts(earlier, now, cases((4, "aside", "x", 0))).select("row", "now").rows() == [
        (2, "another answer"),
        (4, "set aside"),
    ]
