import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from factwright.cli import main
from tests.tiny import SAMPLE, sample_records


@pytest.fixture
def factwright(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["factwright", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, capsys.readouterr()

    return call


def rewritten(**fields):
    record = sample_records()[0]
    return json.dumps([record, record | {"requested_rewrite": record["requested_rewrite"] | fields}])


@pytest.mark.parametrize(
    ("facts", "options", "message"),
    [
        (None, [], "no facts file facts.json"),
        ("[{", [], "facts.json, line 1"),
        (rewritten(prompt="Nothing here"), [], "facts.json, row 2: the subject"),
        (rewritten(prompt="{}" + " x" * 200), [], "facts.json, row 2: a prompt"),
        (rewritten(prompt="{}", subject="The"), [], "facts.json, row 2: the prompt 'The' is a single token"),
        (rewritten(), ["--set", "fusion.beta=1"], "no setting 'fusion.beta'"),
        (rewritten(), ["--set", "layers=[1,40]"], "40 is out of range"),
        (rewritten(), ["--set", "layers=[3]"], "choose from 0 to 2"),
        (rewritten(), ["--set", "hardware.device=cuda:99"], "no such device"),
        (rewritten(), ["--limit", "0"], "facts.limit is 0"),
        (rewritten(), ["--corpus", "missing.txt"], "no corpus at missing.txt"),
        (rewritten(), ["--model", "./no/such/folder"], "Cannot load the model ./no/such/folder"),
        (rewritten(), ["--out", "facts.json/run"], "facts.json is not a writable folder"),
    ],
    ids=range(13),
)
def test_bad_input_gets_one_message_and_status_2_before_any_work(
    factwright, tiny_folder, tmp_path, store, facts, options, message
):
    if facts:
        (tmp_path / "facts.json").write_text(facts)
    status, output = factwright("edit", "facts.json", "--out", "run", "--model", tiny_folder, *options)
    assert status == 2
    assert message in output.err
    assert output.err.count("\n") == 1
    assert not store.exists()
    assert not (tmp_path / "run").exists()


def test_check_lists_every_problem_and_each_inferred_subject(factwright, tmp_path):
    (tmp_path / "facts.csv").write_text("prompt,answer\nWhere is Lyon\x1b?,Peru\nNice is in,\n,Chad\n")
    status, output = factwright("check", "facts.csv")
    assert (status, output.out) == (2, "Row 2: subject inferred: Where is [Lyon]\\x1b?\n1 facts, 2 bad rows.\n")
    assert [line[:28] for line in output.err.splitlines()] == [f"facts.csv, row {row}: it has no " for row in (3, 4)]
    assert json.loads(factwright("check", "facts.csv", "--json")[1].out)["subject"] == "Lyon"


def test_help_imports_nothing_heavy():
    script = "import sys, factwright.cli, factwright.stamps; print({'torch', 'prefect', 'polars'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_gpt2_learns_the_facts_and_keeps_them_in_plain_transformers(tmp_path, store):
    def python(*arguments):
        return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True)

    command = Path(sys.executable).with_name("factwright")
    small = ["corpus.tokens=3072", "corpus.max_length=16", "corpus.gradient_tokens=512"]
    small += ["corpus.guard_tokens=256", "corpus.perplexity_tokens=256"]
    options = ["--limit", 6, "--round-size", 3, *(part for setting in small for part in ("--set", setting))]
    result = python(command, "edit", SAMPLE, "--out", tmp_path / "run", *options)
    assert "answer accuracy" in result.stdout
    assert not re.search("Traceback|leak", result.stderr)
    report = json.loads((tmp_path / "run/metrics.json").read_bytes())
    assert (report["before"]["efficacy"], report["before"]["answer_accuracy"]) == (0, 0)
    assert report["after"]["answer_accuracy"] > 75
    assert report["after"]["specificity"] > 75

    python(command, "export", tmp_path / "run", "--to", tmp_path / "model")
    scorer, text = SAMPLE.parents[1] / "tests/plain_scoring.py", next(store.glob("text/*/text.parquet"))
    figures = json.loads(python(scorer, tmp_path / "model", SAMPLE, 6, text).stdout)
    assert figures == pytest.approx({name: report["after"][name] for name in figures}, rel=1e-4)
