"""A short search for a model's layers and strength: what `factwright tune` does."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import harmonic_mean
from tempfile import TemporaryDirectory

import optuna
import yaml

from factwright.errors import FactwrightError, InputError
from factwright.facts.reading import checked_reading
from factwright.files import replacing
from factwright.flows.figures import Report
from factwright.flows.run import checked, whole_run
from factwright.flows.statistics import key_statistics
from factwright.progress import progress
from factwright.settings.parsing import fit_to_shape, given_values, make_settings
from factwright.settings.presets import Values
from factwright.settings.schema import Settings
from factwright.tasks.models import base_model

_DEPTHS = (1 / 4, 1 / 3, 1 / 2, 2 / 3)  # Where the layers may end, besides where they do by default.
_STRENGTHS = 8  # λ may be this many times its default, either way.


@dataclass(frozen=True)
class Tried:
    values: Values
    report: Report
    merit: float


def run_tuning(settings: Settings, trials: int, out: Path) -> list[Tried]:
    """Writes to `out` the settings of the best trial, and gives them all. The first has the defaults."""
    if out.exists():
        raise InputError(f"{out} exists, and tune overwrites nothing. Choose another --out.")
    settings.refuse_baseline("tune")
    given, tried = given_values(settings), []
    watched = given | {"guard.enabled": False, "evaluation.retention_facts": 0, "rounds": None}
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with (
        checked(settings, checked_reading(settings.facts).written, out.absolute().parent) as start,
        TemporaryDirectory() as scratch,
        progress("Tuning", trials, "trials") as bar,
    ):
        model = base_model(start)
        choices = {layers[-1]: layers for layers in _candidates(start.layers, len(model.blocks))[:trials]}
        every = sorted({layer for layers in choices.values() for layer in layers})
        key_statistics(start, every, every if start.shaped_layers else ())  # One pass for all the trials.

        def objective(trial: optuna.Trial) -> float:
            layers = choices[trial.suggest_categorical("last_layer", list(choices))]
            strength = start.solve.strength * trial.suggest_float("times", 1 / _STRENGTHS, _STRENGTHS, log=True)
            values: Values = {"layers": layers, "solve.strength": round(strength, 2)}
            report, stopped = whole_run(fit_to_shape(make_settings(watched | values), model.shape), Path(scratch))
            tried.append(Tried(values, report, 0 if stopped else merit(report)))
            bar.update()
            return tried[-1].merit

        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=len(choices) + 2)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for last in choices:
            study.enqueue_trial({"last_layer": last, "times": 1.0})
        study.optimize(objective, trials)
    best = max(tried, key=lambda each: each.merit)
    if not best.merit:
        raise FactwrightError("No trial wrote any fact. Try another --method, or other facts.")
    recipe = {key: value for key, value in given.items() if not key.startswith(("facts.", "hardware."))}
    with replacing(out) as temporary:
        temporary.write_text(yaml.safe_dump(recipe | best.values, default_flow_style=None, width=0), encoding="utf-8")
    return tried


def merit(report: Report) -> float:
    """The harmonic mean of what the facts can measure, over the rise in perplexity."""
    before, after = report["before"]["perplexity"], report["after"]["perplexity"]
    figures = (report["after"][name] for name in ("answer_accuracy", "chat_accuracy", "generalization", "specificity"))
    known = [figure for figure in figures if figure is not None]
    return harmonic_mean(known) / max(after / before, 1) if before and after else 0


def _candidates(layers: Sequence[int], depth: int) -> list[list[int]]:
    """The given layers, and then the same moved to end elsewhere."""
    lasts = sorted({min(int(share * depth), depth - 2) for share in _DEPTHS} - {layers[-1]})
    return [list(layers), *(sorted({max(layer + last - layers[-1], 0) for layer in layers}) for last in lasts)]
