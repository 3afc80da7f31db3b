"""Whole runs through the Prefect flows, on a tiny model."""

import base64
import json
import os
import shutil
import time
from importlib.metadata import version
from pathlib import Path
from unittest.mock import Mock

import httpx
import numpy as np
import polars as pl
import pytest
import torch
from rich.console import Console
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from factwright.editing.patch import Patch
from factwright.errors import InputError
from factwright.evaluation.references import References
from factwright.export.folder import export_model
from factwright.flows.rescoring import run_evaluation
from factwright.inspection.lens import inspect_fact
from factwright.inspection.views import draw, table
from tests import plain_scoring
from tests.rewording import completion, handler, reworded
from tests.running import SMALL, run, same_tensors, server  # noqa: F401
from tests.tiny import SAMPLE, sample_records, save_tiny


def test_a_run_writes_its_files(run, tmp_path):
    run({"solve.preserve": "fusion"})
    report = json.loads((tmp_path / "run/metrics.json").read_bytes())
    assert " ".join(report["after"]) == (
        "efficacy generalization specificity score answer_accuracy paraphrase_accuracy "
        "one_hop subject_alias inverse_relation over_editing locality fluency consistency "
        "chat_accuracy chat_paraphrase_accuracy perplexity kl_drift"
    )
    assert list(report["seconds"]) == ["statistics", "rephrase", "edit", "evaluate"]
    assert report["after"]["perplexity"] != report["before"]["perplexity"]
    cases, rounds = (pl.read_parquet(tmp_path / f"run/{name}.parquet") for name in ("cases", "rounds"))
    record = json.loads((tmp_path / "run/run.json").read_bytes())
    assert record["inputs"]["weights"] == Patch.load(tmp_path / "run/patch.safetensors").header.base_fingerprint
    assert (record["versions"]["torch"], record["recipe"]["round_size"]) == (version("torch"), 3)
    assert set(record["seeds"]) == {"corpus.seed", "rephrase.seed", "contexts.seed", "baseline.seed"}
    files = [*tmp_path.glob("run/[!.]*"), *tmp_path.glob("store/*/*/*")]
    assert len({path.stat().st_mode for path in files}) == 1
    assert cases["round"].to_list() == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert cases["efficacy_after"].mean() == report["after"]["efficacy"]
    retention = pl.read_parquet(tmp_path / "run/retention.parquet")
    assert retention["after_round"].to_list() == [1] * 3 + [2] * 6 + [3] * 9
    assert retention.filter(after_round=3)["efficacy"].equals(cases["efficacy_after"])
    assert rounds["total_facts"].to_list() == [3, 6, 9]
    assert rounds["drops"].list.len().to_list() == [0, 3, 3]


def test_a_change_recomputes_only_what_depends_on_it(run, tiny_folder, tmp_path, facts_file, monkeypatch):
    monkeypatch.setitem(SMALL, "evaluation.retention_facts", 0)
    assert run()["moments"] == 3 + 2  # Layers and shards.
    assert run() == {}
    moved = shutil.copytree(tiny_folder, tmp_path / "moved")
    assert run({"model.name": str(moved), "hardware.batch_tokens": 99, "guard.max_ratio": 9}) == {}
    assert run({"solve.strength": 30}) == {"round": 3, "perplexity": 4, "cases": 1, "drift": 1}
    assert run({"facts.limit": 12}) == {"facts": 1, "targets": 1, "round": 1, "perplexity": 2, "cases": 2, "drift": 1}
    records = sample_records()
    records[0]["paraphrase_prompts"] = ["Editing never sees this"]
    assert run({"facts.source": str(facts_file(records))}) == {"facts": 1, "cases": 2}
    records[4]["requested_rewrite"]["target_new"]["str"] = "Atlantis"
    built = run({"facts.source": str(facts_file(records))})
    assert (built["targets"], built["round"]) == (1, 2)
    del records[1]
    built = run({"facts.source": str(facts_file(records))})
    monkeypatch.setenv("FACTWRIGHT_CACHE", str(tmp_path / "another store"))
    assert run({"facts.source": str(facts_file(records))}, "never had it")["round"] == built["round"] == 3
    assert same_tensors(tmp_path / "run/patch.safetensors", tmp_path / "never had it/patch.safetensors")
    assert "moments" not in run({"method": "rome"})
    assert run({"model.name": str(save_tiny(moved, seed=1))})["moments"] == 5


def test_an_interrupted_run_goes_on_to_the_same_bits(run, tmp_path, monkeypatch):
    changes = {"targets.model": "edited"}
    run(changes, "whole")
    monkeypatch.setenv("FACTWRIGHT_CACHE", str(tmp_path / "another store"))
    with monkeypatch.context() as patched:
        patched.setattr("factwright.solvers.layer.LayerSolver.remember", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run(changes)
    built = run(changes)
    assert (built["targets"], built["round"]) == (2, 2)
    assert (tmp_path / "run/patch.safetensors").read_bytes() == (tmp_path / "whole/patch.safetensors").read_bytes()


def test_a_hit_counts_only_while_the_entry_is_whole(run, store):
    run()
    next(store.glob("moments/*/moments.safetensors")).write_bytes(b"cut short")
    shutil.rmtree(next(store.glob("round/*/")))
    assert run() == {"moments": 1 + 2, "round": 1}


def test_a_record_that_asks_for_pickle_is_not_read(run, store):
    from prefect.settings import get_current_settings

    run()
    key = next(store.glob("moments/*/")).name
    path = max(get_current_settings().results.local_storage_path.glob(f"*-{key}-*"), key=os.path.getmtime)
    record = json.loads(path.read_bytes())
    record["metadata"]["serializer"] = {"type": "pickle"}
    record["result"] = base64.b64encode(b"no pickle").decode()
    path.write_text(json.dumps(record))
    assert run() == {"moments": 1}


def test_prefect_shows_cached_tasks_and_lets_no_stranger_in(run):
    from prefect import get_client
    from prefect.settings import get_current_settings

    run()
    run()
    with get_client(sync_client=True) as client:
        for _ in range(100):  # The server records tasks in the background.
            if "Cached" in (states := {task.state_name for task in client.read_task_runs()}):
                break
            time.sleep(0.1)
    assert "Cached" in states
    assert httpx.post(f"{get_current_settings().api.url}/flow_runs/filter").status_code == 401


@pytest.mark.parametrize(
    ("architecture", "dtype", "method"),
    [
        ("gpt2", torch.float32, "specedit-rect"),
        ("llama", torch.bfloat16, "specedit"),
        ("qwen3", torch.float16, "prune"),
    ],
)
def test_the_exported_model_gives_the_reported_figures(run, tmp_path, store, architecture, dtype, method):
    base = save_tiny(tmp_path / "base", architecture, dtype=dtype)
    run({"model.name": str(base), "method": method})
    export_model(tmp_path / "run", tmp_path / "model")
    before, after = load_file(base / "model.safetensors"), load_file(tmp_path / "model/model.safetensors")
    assert {tensor.dtype for tensor in after.values()} == {dtype}
    assert [name for name in before if not torch.equal(before[name], after[name])] == [
        name for name in before if name.endswith(("c_proj.weight", "down_proj.weight")) and "mlp" in name
    ][:2]
    network = AutoModelForCausalLM.from_pretrained(tmp_path / "model", dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    text = pl.read_parquet(next(store.glob("text/*/text.parquet"))).filter(part="perplexity")["tokens"].to_list()
    figures = plain_scoring.counterfact_metrics(network, tokenizer, sample_records()[:9])
    figures["perplexity"] = plain_scoring.perplexity(network, text)
    reported = json.loads((tmp_path / "run/metrics.json").read_bytes())["after"]
    assert figures == pytest.approx({name: reported[name] for name in figures}, rel=1e-5)


def test_evaluate_gives_a_runs_figures_from_its_patch_and_from_its_checkpoint(run, tmp_path, tiny_folder, facts_file):
    records = [record | {"generation_prompts": ["So it is"] * 2} for record in sample_records()]
    run({"facts.source": str(facts_file(records)), "evaluation.generation_facts": 2})
    reported = json.loads((tmp_path / "run/metrics.json").read_bytes())["after"]
    assert pl.read_parquet(tmp_path / "run/cases.parquet")["generated_after"].list.len().drop_nulls().to_list() == [
        1,
        1,
    ]
    export_model(tmp_path / "run", tmp_path / "model")
    values = SMALL | {"model.name": str(tiny_folder), "facts.source": str(tmp_path / "facts.json")}
    values["evaluation.generation_facts"] = 2
    assert run_evaluation(str(tmp_path / "model"), values, tmp_path / "scores")["after"] == pytest.approx(reported)
    (tmp_path / "facts.json").unlink()
    assert run_evaluation(str(tmp_path / "run"), {}, tmp_path / "scores")["after"] == reported
    assert run_evaluation(str(tmp_path / "run"), {"facts.source": str(SAMPLE)}, tmp_path / "scores")["facts"] == 200
    with pytest.raises(InputError, match="also give --facts"):
        run_evaluation(str(tmp_path / "model"), {}, tmp_path / "scores")
    with pytest.raises(InputError, match="would be overwritten"):
        run_evaluation(str(tmp_path / "run"), {}, tmp_path / "run")


def test_imported_statistics_give_the_same_patch_and_another_layers_are_refused(run, tmp_path, store, monkeypatch):
    monkeypatch.setitem(SMALL, "layers", [0, 1])
    run(out="computed")
    moments = dict(pair for path in store.glob("moments/*/moments.safetensors") for pair in load_file(path).items())
    folder = tmp_path / "npz"
    folder.mkdir()

    def save(layer, moment):
        name = f"transformer.h.{layer}.mlp.c_proj_float32_mom2_100000.npz"
        np.savez(folder / name, **{"mom2.mom2": moment.numpy() * 64, "mom2.count": 64, "sample_size": 100000})

    save(0, moments["moment.0"])
    with pytest.raises(InputError, match="0 files for layer 1"):
        run({"corpus.moments": str(folder)})
    save(1, moments["moment.0"])
    with pytest.raises(InputError, match="does not match this model's keys at layer 1"):
        run({"corpus.moments": str(folder)})
    save(1, moments["moment.1"])
    run({"corpus.moments": str(folder)})
    assert same_tensors(tmp_path / "run/patch.safetensors", tmp_path / "computed/patch.safetensors")


def test_export_refuses_what_would_be_wrong_or_lose_work(run, tmp_path, tiny_folder):
    run()
    folder, patch = tmp_path / "run", tmp_path / "run/patch.safetensors"
    with pytest.raises(InputError, match="made for other weights"):
        export_model(folder, tmp_path / "model", base=str(save_tiny(tmp_path / "other", seed=1)))
    with pytest.raises(InputError, match="not empty"):
        export_model(folder, tiny_folder)
    with pytest.raises(InputError, match=r"rounds 0 .* to 3"):
        export_model(folder, tmp_path / "model", last_round=4)
    patch.write_bytes(patch.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        export_model(folder, tmp_path / "model")
    save_file({}, patch, {"factwright": '{"format_version": 99}'})
    with pytest.raises(InputError, match="format version 99"):
        Patch.load(patch)
    assert not (tmp_path / "model").exists()


def test_tailoredke_through_an_endpoint_leaves_its_key_nowhere(run, tmp_path, serve, monkeypatch, facts_file, capfd):
    from prefect.settings import get_current_settings

    key, asked = "sk-test-0123456789abcdef", []
    monkeypatch.setenv("OPENAI_API_KEY", key)

    def respond(request):
        asked.append(request)
        if len(asked) == 3:
            return 400, {"error": {"message": f"You sent {request.key}"}}
        return 200, completion(f"{reworded(request.messages)}\nYou sent {request.key}")

    records = sample_records()
    records[0]["paraphrase_prompts"][0] = "Noise. They say that Leo Tolstoy goes with"
    values = {"facts.source": str(facts_file(records)), "method": "specedit-tailoredke"}
    values["rephrase"] = {"endpoint": serve(handler(respond)), "model": "any", "concurrency": 1, "count": 3}
    with pytest.raises(InputError, match=r"Row 3: .*You sent \[key\]"):
        run(values)
    run(values)
    report = json.loads((tmp_path / "run/metrics.json").read_bytes())
    assert report["rephrasing"]["rephrasings"] == 27
    assert report["rephrasing"]["output_tokens"] == 7 * (len(asked) - 1)
    assert report["prompts_left_out"] == 1
    assert run(values | {"rephrase.concurrency": 2}) == {}
    assert {request.key for request in asked} == {key}
    assert not any("paraphrase" in str(request.messages) or "Noise" in str(request.messages) for request in asked)
    files = [file for folder in (tmp_path, get_current_settings().home) for file in Path(folder).rglob("*")]
    assert not any(key.encode() in file.read_bytes() for file in files if file.is_file())
    assert key not in "".join(capfd.readouterr())

    facts, patch = pl.read_parquet(tmp_path / "run/facts.parquet"), Patch.load(tmp_path / "run/patch.safetensors")
    for layer in (0, 1):
        inside = facts.filter(pl.col("first_layer") <= layer, pl.col("last_layer") >= layer)
        assert sum(len(updates[layer].inputs) for updates in patch.rounds) == len(inside)
    assert run_evaluation(str(tmp_path / "run"), {}, tmp_path / "scores")["after"] == report["after"]
    run({"facts.source": values["facts.source"], "evaluation.exclude": str(tmp_path / "run")}, "rival")
    rival = json.loads((tmp_path / "rival/metrics.json").read_bytes())
    assert (rival["prompts_left_out"], rival["rephrasing"], rival["before"]) == (1, None, report["before"])


def test_an_independent_round_scores_as_a_run_of_its_facts_alone(run, tmp_path, facts_file, monkeypatch):
    monkeypatch.setattr("factwright.flows.independent._SEARCHED", 4)
    values = {"method": "memit-history", "window": "dynamic"}
    run(values | {"rounds": "independent"}, "apart")
    run(values | {"facts.source": str(facts_file(sample_records()[3:6]))})
    apart, alone = (pl.read_parquet(tmp_path / f"{name}/cases.parquet") for name in ("apart", "run"))
    assert apart["over_editing_after"][3:6].to_list() == pytest.approx(alone["over_editing_after"].to_list(), rel=0.01)
    assert apart["round"].to_list() == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    report = json.loads((tmp_path / "apart/metrics.json").read_bytes())
    assert 0 < abs(report["after"]["perplexity"] / report["before"]["perplexity"] - 1) < 0.2
    assert not (tmp_path / "apart/patch.safetensors").exists()
    with pytest.raises(InputError, match="holds a patch"):
        run({"rounds": "independent"})


def test_reference_texts_are_read_once_until_they_change(run, tmp_path, facts_file, monkeypatch):
    monkeypatch.setattr("factwright.tasks.evaluation.References", reading := Mock(wraps=References))
    records, path = [record | {"generation_prompts": ["So"]} for record in sample_records()[:2]], tmp_path / "texts"
    values = {"facts.source": str(facts_file(records)), "rounds": "independent", "round_size": 1}
    for times, text in enumerate(("Lima", "Cuzco"), start=1):
        path.write_text(json.dumps([{"relation_id": "P", "target_id": "Q", "samples": [{"text": text}]}]))
        assert run(values | {"evaluation": {"generation_facts": 2, "references": str(path)}})["generation"] == 3
        assert reading.call_count == times


def test_inspect_shows_the_window_and_the_models_own_prediction(run, tmp_path, tiny, facts_file):
    records = sample_records()
    records[1]["requested_rewrite"]["target_new"]["str"] = "[/red] $x^$ \x1b[2J"
    run({"facts.source": str(facts_file(records)), "window": "dynamic"})
    view = inspect_fact(tmp_path / "run", 2)
    first, last = pl.read_parquet(tmp_path / "run/facts.parquet").select("first_layer", "last_layer").row(1)
    assert view.window == list(range(first, last + 1))
    logits = tiny.network(torch.tensor(tiny.tokenize([view.fact.edit.prompt])["input_ids"], device=tiny.device)).logits
    chance, token = logits[0, -1].softmax(0).max(0)
    assert view.places["Last token, before"][-1][0] == (
        tiny.tokenizer.decode(token),
        pytest.approx(chance.item(), rel=1e-3),
    )
    assert view.places["Subject, after"][last] != view.places["Subject, before"][last]
    console = Console(width=200)
    with console.capture() as shown:
        console.print(table(view))
    assert r"[/red] $x^$ \x1b[2J" in shown.get()
    draw(view, tmp_path / "view.png")
    assert (tmp_path / "view.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="rows 1 to 9"):
        inspect_fact(tmp_path / "run", 10)
