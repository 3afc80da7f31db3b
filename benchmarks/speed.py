"""Time every stage and method on the CPU beside its plain baseline, in one run.

python -m benchmarks.speed COUNTERFACT ZSRE
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from unittest.mock import patch

import torch
import typer

from benchmarks.measuring import measured, print_header, print_row
from benchmarks.plain import plain_generation, plain_moment, plain_scores
from factwright import Editor, Fact
from factwright.editing.checks import fit_to_model
from factwright.editing.patch import PATCH_FILE, Patch
from factwright.editing.sentences import build_sentences, prefixes_for
from factwright.evaluation.cases import score_cases
from factwright.evaluation.generation import score_generation
from factwright.evaluation.summary import evenly, summarise
from factwright.facts.reading import read_facts
from factwright.flows.attempts import Trial
from factwright.flows.editing import edit_rounds
from factwright.flows.run import checked, gather_inputs
from factwright.flows.server import prefect_api
from factwright.model.loading import load_model
from factwright.settings.parsing import make_settings, parse_assignments
from factwright.settings.presets import Values
from factwright.settings.schema import FusionSettings, SolveSettings
from factwright.solvers.fusion import fuse
from factwright.solvers.history import History
from factwright.solvers.layer import LayerSolver
from factwright.solvers.least_squares import corpus_term, invert, least_squares
from factwright.statistics.moments import key_moments
from factwright.store import Entry
from factwright.tasks.editing import targets_of
from tests.plain_search import plain_target

Commas = Annotated[str, typer.Option(help="With commas between.")]
REFERENCE: Values = {"targets.schedule": "reference", "contexts.chat": False, "targets.subjects": "apart"}
_PLAIN_FACTS = 6


def main(
    facts: list[str],
    models: Commas = "openai-community/gpt2,HuggingFaceTB/SmolLM2-135M-Instruct",
    methods: Commas = "reference,default",
    parts: Commas = "edit,editor,statistics,scoring,solve,rounds",
    count: int = 200,
    keep: Annotated[Path | None, typer.Option(help="A new folder for the stores, which then stay.")] = None,
    long_set: Annotated[list[str] | None, typer.Option(help="KEY=VALUE for the long run; may repeat.")] = None,
) -> None:
    """The store starts empty. `reference` stands for `default` under that schedule, in plain text, each fact apart."""
    wanted = parts.split(",")
    if keep:
        keep.mkdir()
    with nullcontext(keep) if keep else TemporaryDirectory() as store, prefect_api():
        print_header()
        common: Values = {"hardware.device": "cpu", "facts.limit": count}
        if "rounds" in wanted:  # First, while the process's memory is its own.
            os.environ["FACTWRIGHT_CACHE"] = f"{store}/rounds"  # Or the shorter edits would find their rounds done.
            values = common | {"facts.source": facts[0], "facts.limit": 10_000, "guard.enabled": False}
            long_run(values | parse_assignments(long_set or []))
        os.environ["FACTWRIGHT_CACHE"] = f"{store}/stages"
        for name in models.split(",") if {"edit", "editor", "statistics", "scoring"} & set(wanted) else ():
            for source in facts:
                case = Case(common | {"model.name": name, "facts.source": source})
                for method in methods.split(",") if "edit" in wanted else ():
                    case.edit(method)
                for part in {"editor", "scoring", *["statistics"] * (source == facts[0])} & set(wanted):
                    getattr(case, part)()
        if "solve" in wanted:
            wide_solve()


class Case:
    """A model and a file of facts."""

    def __init__(self, values: Values) -> None:
        self.values, self.settings = values, fit_to_model(make_settings(values))
        self.model, self.facts = (
            load_model(self.settings.model, self.settings.hardware),
            read_facts(self.settings.facts),
        )
        self.name = f"{Path(self.settings.model.name).name}, {Path(self.settings.facts.source).stem}"
        # Of the first round, which both schedules search on the unedited model.
        self.sampled = evenly(range(min(len(self.facts), self.settings.round_size)), _PLAIN_FACTS)
        self._plain: tuple[float, torch.Tensor] | None = None

    def plain(self) -> tuple[float, torch.Tensor]:
        """Seconds a fact and the targets. It is the search alone: the baseline pays for no keys, solves or guard."""
        if not self._plain:
            settings, edits = fit_to_model(make_settings(self.values | REFERENCE)), [f.edit for f in self.facts]
            some = build_sentences(self.model, [edits[n] for n in self.sampled], prefixes_for(self.model, settings))
            with measured() as measure:
                found = [plain_target(self.model, settings.layers[-1], fact, settings.targets) for fact in some]
            self._plain = measure.seconds / len(some), torch.stack(found)
        return self._plain

    def edit(self, method: str) -> None:
        """The flow that `factwright edit` times as `edit`: targets, keys, solves, guard and writes."""
        plain, expected = self.plain()
        settings = make_settings(self.values | (REFERENCE if method == "reference" else {"method": method}))
        with TemporaryDirectory() as out, checked(settings, self.facts, Path(out)) as settings:
            inputs = gather_inputs(settings, {})
            with _by_kind() as kinds, measured() as measure:
                outcome = edit_rounds(settings, inputs, Path(out))
            with self.model.using(self.model.as_exported(Patch.load(Path(out) / PATCH_FILE).weights(self.model))):
                figures = summarise(score_cases(self.model, self.facts))
        notes = [f"{kind} {seconds / measure.seconds:.0%}" for kind, seconds in kinds.items()]
        notes += [f"Score {figures['score']:.1f}", f"answers {figures['answer_accuracy']:.1f}"]
        if method == "reference":
            found = targets_of(outcome.entries["0001/targets"]).states[self.sampled]
            errors = (found - expected).norm(dim=1) / expected.norm(dim=1)
            notes.append(f"targets' error {errors.median():.0e}, at most {errors.max():.0e}")
        print_row(f"{self.name}: `{method}`", measure, len(self.facts), plain, outcome.stopped or ", ".join(notes))

    def editor(self) -> None:
        plain, model = self.plain()[0], load_model(self.settings.model, self.settings.hardware)
        editor = Editor(model.network, model.tokenizer)
        first, *others = (self.facts[number].edit for number in (-1, *self.sampled))
        editor.edit(Fact(first.prompt, first.target, first.subject))
        with measured() as measure:
            missed = sum(len(editor.edit(Fact(each.prompt, each.target, each.subject)).missed) for each in others)
        print_row(f"{self.name}: one fact, `Editor`", measure, len(others), plain, f"{missed} of {len(others)} missed")

    def statistics(self) -> None:
        layers = range(self.settings.layers[-1] - 3, self.settings.layers[-1] + 2)
        documents = torch.randint(len(self.model.tokenizer), (32, 256), generator=torch.Generator().manual_seed(0))
        with measured() as plain:
            expected = [plain_moment(self.model, documents, layer) for layer in layers]
        with measured() as measure:
            found = key_moments(self.model, documents.tolist(), layers)
        error = max((found[n] - each).norm() / each.norm() for n, each in zip(layers, expected, strict=True))
        notes = f"layers {layers[0]} to {layers[-1]}, error {error:.0e}"
        print_row(f"{self.name}: K0 of 8,192 tokens", measure, 1, plain.seconds, notes)

    def scoring(self) -> None:
        with measured() as plain:
            some = [plain_scores(self.model, fact) for fact in evenly(self.facts, 10)]
        with measured() as measure:
            score_cases(self.model, self.facts)
        print_row(f"{self.name}: scoring", measure, len(self.facts), plain.seconds / len(some))
        if writing := [fact for fact in self.facts if fact.generation_prompts][:30]:
            with measured() as plain:
                texts = [plain_generation(self.model, fact.generation_prompts) for fact in evenly(writing, 2)]
            with measured() as measure:
                score_generation(self.model, writing, None)
            print_row(f"{self.name}: generation", measure, len(writing), plain.seconds / len(texts))


def wide_solve(width: int = 14336, held: int = 500) -> None:
    """A round of 100 under SpecEdit at Llama-3-8B's key width, on random keys."""
    torch.manual_seed(0)
    common, settings = torch.randn(256, width), SolveSettings(preserve="fusion", strength=15000)
    moment = (common.T @ common / 256).add_(torch.rand(width).diag()) / 1000
    earlier, keys = ((torch.randn(n, 1, width) + 0.2 * torch.randn(n, 5, width)) / 20 for n in (held, 100))
    residuals, solver = torch.randn(100, 4096), LayerSolver(moment, settings, FusionSettings())
    solver.remember(earlier)
    timings = []
    for _ in range(2):
        with measured() as measure:
            found = solver.solve(keys, residuals)[0].inputs
        timings.append(measure)
    del solver
    history = History(width, most_rows=1)
    history.add(earlier)
    with measured() as dense:
        preserved = fuse(corpus_term(moment, settings.strength, settings.ridge), history, FusionSettings())[0]
        expected = least_squares(invert(preserved), keys, residuals).inputs
    notes = f"error {(found - expected).norm() / expected.norm():.0e}"
    for when, measure in zip(("that factorises C0", "after that"), timings, strict=True):
        print_row(f"SpecEdit's solve at width {width:,}, in a round {when}", measure, 1, dense.seconds, notes)


def long_run(values: Values) -> None:
    """Each figure is the median of five rounds, since one round's cost follows its facts."""
    settings, rounds, attempt = make_settings(values), [], Trial.attempt

    def timed(*arguments: object) -> object:
        with measured() as measure:
            rounds.append(measure)
            return attempt(*arguments)

    with TemporaryDirectory() as out, checked(settings, read_facts(settings.facts), Path(out)) as settings:
        inputs = gather_inputs(settings, {})
        with patch.object(Trial, "attempt", timed), measured() as whole:
            edit_rounds(settings, inputs, Path(out))
    for last in (10, len(rounds)):
        some = sorted(rounds[last - 5 : last], key=lambda measure: measure.seconds)
        peak = max(measure.peak_bytes for measure in some)
        print_row(f"gpt2: rounds {last - 4} to {last}", replace(some[2], peak_bytes=peak))
    print_row(f"gpt2: all {len(rounds)} rounds", whole)


@contextmanager
def _by_kind() -> Iterator[dict[str, float]]:
    """The seconds that each kind of entry took to build."""
    kinds, build = defaultdict(float), Entry.build

    def timed(entry: Entry, write: object) -> None:
        began = time.perf_counter()
        build(entry, write)
        kinds[entry.kind] += time.perf_counter() - began

    with patch.object(Entry, "build", timed):
        yield kinds


if __name__ == "__main__":
    typer.run(main)
