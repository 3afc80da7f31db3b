"""How many facts each method holds: answer accuracy and perplexity as one long run grows.

python -m benchmarks.capacity FACTS FOLDER default:10000 memit-history:2000:solve.strength=1000 --set KEY=VALUE
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Annotated

import polars as pl
import typer
from matplotlib.figure import Figure

from factwright.editing.guard import answered
from factwright.editing.patch import PATCH_FILE, Patch
from factwright.evaluation.likelihood import perplexity
from factwright.facts.questions import Question
from factwright.facts.reading import read_facts
from factwright.flows.editing import edit_rounds
from factwright.flows.run import checked, gather_inputs
from factwright.flows.server import prefect_api
from factwright.settings.parsing import make_settings, parse_assignments
from factwright.settings.schema import Settings
from factwright.statistics.entries import text_of
from factwright.tasks.facts import facts_of
from factwright.tasks.models import base_model

_LEAST_ANSWERS, _MOST_RATIO = 80, 1.2
_ROUNDS = (*range(1, 11), 15, 20, 25, 30, 40, 50, 75, 100)


def main(
    facts: str, folder: Path, runs: list[str], assignments: Annotated[list[str] | None, typer.Option("--set")] = None
) -> None:
    """Each run is METHOD:FACTS, with any settings of its own after further colons."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    with prefect_api():
        for method, limit, *own in (run.split(":") for run in runs):
            values = {"method": method, "facts.source": facts, "facts.limit": limit, "guard.enabled": False}
            settings = make_settings(values | parse_assignments((assignments or []) + own))
            with TemporaryDirectory() as out:
                for row in curve(settings, Path(out)):
                    rows.append({"method": " ".join([method, *own])} | row)
                    print(rows[-1], flush=True)
    table = pl.DataFrame(rows)
    table.write_parquet(folder / "capacity.parquet")
    plot(table).savefig(folder / "capacity.png", dpi=90)
    held = table.filter(pl.col("answers") >= _LEAST_ANSWERS, pl.col("ratio") <= _MOST_RATIO)
    print(held.group_by("method", maintain_order=True).agg(capacity=pl.col("facts").max()))


def curve(settings: Settings, out: Path) -> Iterator[dict[str, object]]:
    """After each of the chosen rounds, every fact that the model should hold by then is asked."""
    with checked(settings, read_facts(settings.facts), out) as settings:
        inputs, model = gather_inputs(settings, {}), base_model(settings)
        edit_rounds(settings, inputs, out)
        text, facts = text_of(inputs.statistics.text, "perplexity"), facts_of(inputs.facts)
        before = perplexity(model, text)
        for number, weights in enumerate(Patch.load(out / PATCH_FILE).replay(model), start=1):
            if number in _ROUNDS:
                written = facts[: number * settings.round_size]
                latest = {each.edit.prompt: Question(each.row, each.edit.prompt, each.edit.target) for each in written}
                with model.using(model.as_exported(weights)):
                    right, ratio = answered(model, list(latest.values())), perplexity(model, text) / before
                yield {"facts": len(written), "answers": 100 * fmean(right), "ratio": ratio}


def plot(table: pl.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = (("answers", "Answers right, %", _LEAST_ANSWERS), ("ratio", "Perplexity over unedited", _MOST_RATIO))
    for (column, title, limit), panel in zip(panels, figure.subplots(1, 2), strict=True):
        for (method,), line in table.group_by("method", maintain_order=True):
            panel.plot(line["facts"], line[column], "o-", markersize=3, label=method)
        panel.axhline(limit, color="grey", linestyle="--", linewidth=1)
        panel.set(title=title, xlabel="Facts", xscale="log")
    figure.axes[0].legend()
    return figure


if __name__ == "__main__":
    typer.run(main)
