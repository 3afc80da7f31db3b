from itertools import product

import polars as pl
import pytest
import torch
import yaml

from factwright.errors import InputError
from factwright.experiments.plan import read_plan
from factwright.experiments.spectra import history_spectra
from factwright.facts.reading import read_facts
from factwright.flows.experiment import run_experiment
from factwright.flows.server import prefect_api
from factwright.settings.parsing import given_values
from factwright.settings.schema import FusionSettings
from tests.tiny import ROOT, SAMPLE, sample_records

FOLDER = ROOT / "experiments"
PARAMS = FOLDER / "params.yaml"


def test_every_experiment_has_a_stage_and_a_plan_at_every_size():
    runs = []
    for stage in yaml.safe_load((FOLDER / "dvc.yaml").read_text())["stages"].values():
        for values in product(*stage["matrix"].values()):
            item = dict(zip(stage["matrix"], values, strict=True))
            runs.append((stage["cmd"].replace("${item.", "{").format(**item).split()[2], item["size"]))
    assert {name for name, _ in runs} == {path.name for path in FOLDER.glob("*.yaml")} - {"dvc.yaml", "params.yaml"}
    assert {size for _, size in runs} == set(yaml.safe_load(PARAMS.read_text())["sizes"])
    for name, size in runs:
        rows = read_plan(FOLDER / name, size, PARAMS, {}).rows
        # Unset layers dump as gpt2's do, and follow the method only once the model is known.
        meanings = {(row.settings.model_dump_json(), "layers" in given_values(row.settings)) for row in rows}
        assert len(meanings) == len(rows)
        assert {(row.settings.guard.enabled, row.settings.corpus.source) for row in rows} == {(False, "wikipedia")}


def test_the_over_editing_table_reads_200_groups_of_10():
    facts = read_facts(read_plan(FOLDER / "tailoredke-table2.yaml", "gpt2", PARAMS, {}).rows[0].settings.facts)
    assert [len(fact.neighbours) for fact in facts] == [9] * 200
    assert len({test.prompt for fact in facts for test in (fact.edit, *fact.neighbours)}) == 2000


def test_a_bad_experiment_is_named(tmp_path):
    with pytest.raises(InputError, match="no size huge"):
        read_plan(FOLDER / "specedit-table1.yaml", "huge", PARAMS, {})
    path = tmp_path / "mine.yaml"
    path.write_text((FOLDER / "specedit-table4.yaml").read_text("utf-8").replace("alpha: 4", "alpah: 4"), "utf-8")
    with pytest.raises(InputError, match=r"mine.yaml, row α = 4: there is no setting 'fusion.alpah'"):
        read_plan(path, "gpt2", PARAMS, {})


def test_the_drop_follows_the_facts():
    torch.manual_seed(0)
    rounds = [torch.randn(20, 1, 300) + 0.01 * torch.randn(20, 3, 300) for _ in range(4)] + [torch.randn(50, 3, 300)]
    table = history_spectra(torch.eye(300), rounds, FusionSettings())
    assert table["drop"].to_list() == [None, 20, 40, 60, 80, 99]
    assert table["detected"].to_list()[1:] == [True] * 4 + [False]
    assert table["spectrum"].list.sum().to_list() == pytest.approx([1] * 6)


@pytest.fixture(scope="module")
def server():
    with prefect_api():
        yield


@pytest.fixture
def given(tiny_folder, server):
    return {
        "model.name": str(tiny_folder),
        "facts": {"source": str(SAMPLE), "limit": 6},
        "corpus": {"source": "self", "tokens": 1000, "guard_tokens": 64, "perplexity_tokens": 64},
        "evaluation.references": None,
        "baseline.records": None,
        "round_size": 3,
    }


def test_a_curve_shares_its_targets_and_scores_every_method_on_the_same_prompts(given, tmp_path, store, facts_file):
    records = [record | {"rephrasings": record["paraphrase_prompts"][:1]} for record in sample_records()[:10]]
    path = tmp_path / "curve.yaml"
    figure = yaml.safe_load((FOLDER / "tailoredke-figure2.yaml").read_bytes())
    figure["curve"]["least_facts"]["small"] = 10
    path.write_text(yaml.safe_dump(figure | {"rows": {name: figure["rows"][name] for name in ("MEMIT", "TailoredKE")}}))
    given["facts"] = {"source": str(facts_file(records)), "limit": 10}
    summary = run_experiment(read_plan(path, "gpt2", PARAMS, given), tmp_path / "figure")
    table = pl.read_parquet(tmp_path / "figure/table.parquet")
    assert table.select("row", "round_size").rows()[1:] == [(m, n) for n in (1, 10) for m in ("MEMIT", "TailoredKE")]
    assert table["prompts_left_out"].to_list() == [10] * 5
    assert "| TailoredKE, 10 at once |" in summary
    assert len(list(store.glob("targets/*/"))) == 2


def test_a_table_and_a_figure_share_their_work(given, tmp_path, store):
    summary = run_experiment(read_plan(FOLDER / "specedit-table4.yaml", "gpt2", PARAMS, given), tmp_path / "table")
    run_experiment(read_plan(FOLDER / "specedit-figure3.yaml", "gpt2", PARAMS, given), tmp_path / "figure")
    table = pl.read_parquet(tmp_path / "table/table.parquet")
    assert table["row"].to_list() == ["Unedited", "α = 2", "α = 3", "α = 4"]
    assert table["perplexity"].n_unique() == 4
    assert f"| α = 3 | {table['efficacy'][2]:.1f} |" in summary
    assert pl.read_parquet(tmp_path / "figure/table.parquet")["facts"].to_list() == [0, 3, 6] * 4
    assert all((tmp_path / name / "plot.png").read_bytes().startswith(b"\x89PNG") for name in ("table", "figure"))
    # One K0 and one set of targets; the figure's SpecEdit run is the table's first.
    assert [len(list(store.glob(f"{kind}/*/"))) for kind in ("moments", "targets", "round")] == [2, 2, 8]
