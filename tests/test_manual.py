"""The manual's examples, as they are printed, with a tiny model for every model and small budgets."""

import re
import shlex
import shutil

import pytest
import typer.main
import yaml

from factwright.cli import app
from factwright.flows.tuning import merit
from factwright.settings import parsing
from tests.running import SMALL, run, server  # noqa: F401
from tests.test_command_line import factwright  # noqa: F401
from tests.tiny import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(text):
    lines = text.replace("\\\n", "").splitlines()
    return [shlex.split(line.split("&&")[0], comments=True)[1:] for line in lines if line.startswith("factwright ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_option_and_link_exists(page):
    for words in commands("".join(blocks(page, "sh"))):
        command = typer.main.get_command(app)
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert {word for word in words if word.startswith("--")} <= {name for p in command.params for name in p.opts}
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_examples_run(run, factwright, tiny_folder, tmp_path, monkeypatch):
    small = dict(parsing.flatten(SMALL)) | {"facts.limit": 3, "model.name": str(tiny_folder), "round_size": 2}
    small = {key: value for key, value in small.items() if key != "facts.source"} | {"evaluation.retention_facts": 0}
    make_settings = parsing.make_settings

    def shrunk(values, *others, **options):
        return make_settings(small | dict(values) | {"facts.limit": 3}, *others, **options)

    for module in ("settings.parsing", "editor", "flows.rescoring"):
        monkeypatch.setattr(f"factwright.{module}.make_settings", shrunk)
    # A random model learns no answer.
    monkeypatch.setattr("factwright.flows.tuning.merit", lambda report: 1 / report["after"]["perplexity"])
    shutil.copytree(ROOT / "data", tmp_path / "data", ignore=lambda _, names: [n for n in names if "sample_" not in n])
    (tmp_path / "facts.csv").write_text(blocks(ROOT / "docs/facts.md", "csv")[0])
    for page in (ROOT / name for name in ("README.md", "docs/facts.md", "docs/usage.md")):
        shell, python = (
            re.sub(r"(openai-community|HuggingFaceTB)/[\w-]+", str(tiny_folder), "".join(blocks(page, language)))
            for language in ("sh", "python")
        )
        for words in commands(shell):
            status, output = factwright(*words, *["--trials", 2] * (words[0] == "tune"))
            assert status == 0, output.err
        exec(python, {})
    tuned = yaml.safe_load((tmp_path / "tuned.yaml").read_text())
    assert f'"layers": {tuned["layers"]}'.replace(" ", "") in re.sub(
        r"\s", "", (tmp_path / "runs/tuned/run.json").read_text()
    )
    status, output = factwright("tune", "facts.csv", "--out", "tuned.yaml")
    assert (status, "overwrites nothing" in output.err) == (2, True)


def test_a_trials_merit_is_as_the_manual_says():
    after = {"answer_accuracy": 100, "chat_accuracy": None, "generalization": 50, "specificity": 50}
    merits = [merit({"before": {"perplexity": 10}, "after": after | {"perplexity": each}}) for each in (5, 20, None)]
    assert merits == pytest.approx([60, 30, 0])
