"""From an experiment's file and a size to the runs that it needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from factwright.errors import InputError
from factwright.facts.reading import DATA_SETS
from factwright.pins import Pins
from factwright.settings.parsing import flatten, make_settings, read_mapping
from factwright.settings.schema import Count, Natural, Section, Settings

Counts = Literal["small", "paper"]

_METRICS = (
    "efficacy",
    "generalization",
    "specificity",
    "score",
    "fluency",
    "consistency",
    "answer_accuracy",
    "perplexity",
)
_OTHER_METRICS = (
    "paraphrase_accuracy",
    "one_hop",
    "subject_alias",
    "inverse_relation",
    "over_editing",
    "locality",
    "kl_drift",
)


class _Size(Section):
    counts: Counts
    settings: dict[str, Any] = Field(default_factory=dict)


class _Params(Section):
    data: dict[str, str]
    settings: dict[str, Any] = Field(default_factory=dict)
    sizes: dict[str, _Size]


class _Curve(Section):
    round_sizes: list[Count] = Field(min_length=1)
    least_facts: dict[Counts, Count]


class _Experiment(Section):
    title: str
    metrics: list[str] = Field(default_factory=lambda: list(_METRICS), min_length=1)
    spectra: Natural = 0
    curve: _Curve | None = None
    facts: dict[str, dict[Counts, Count]] = Field(min_length=1)
    settings: dict[str, Any] = Field(default_factory=dict)
    rows: dict[str, dict[str, Any]] = Field(min_length=1)


@dataclass(frozen=True)
class Row:
    data: str
    name: str
    settings: Settings


@dataclass(frozen=True)
class Plan:
    title: str
    metrics: list[str]
    """Those to show. The parquet table has them all."""
    curve: bool
    """Whether each row is run at several round sizes."""
    spectra: int
    """For a figure, the number of points in each run at which spectra are drawn; 0 for a table."""
    rows: list[Row]


def read_plan(path: Path, size: str, params_path: Path, given: Mapping[str, Any]) -> Plan:
    """Later settings win: the params', the size's, the experiment's, the `given` ones, the row's."""
    experiment, params = _read(path, _Experiment), _read(params_path, _Params)
    if size not in params.sizes:
        raise InputError(f"{params_path} has no size {size}. Choose one of {', '.join(params.sizes)}.")
    if unknown := set(experiment.metrics) - {*_METRICS, *_OTHER_METRICS}:
        raise InputError(
            f"{path}: there is no metric {min(unknown)}. Choose from {', '.join(_METRICS + _OTHER_METRICS)}."
        )
    chosen, curve, rows = params.sizes[size], experiment.curve, []
    for data, counts in experiment.facts.items():
        if data not in params.data or chosen.counts not in counts:
            raise InputError(f"{path}: {data} needs a `{chosen.counts}` count there and a source in {params_path}.")
        source = params.data[data]
        source = source if source in DATA_SETS else str(params_path.parent / Path(source).expanduser())
        facts = {"facts.source": source, "facts.limit": counts[chosen.counts]}
        common = _merged(facts, params.settings, chosen.settings, experiment.settings, given)
        points: list[dict[str, Any]] = [{}]
        if curve:
            most = make_settings(common, str(path)).facts.limit or max(curve.round_sizes)
            least = min(curve.least_facts.get(chosen.counts, 1), most)
            sizes = [each for each in curve.round_sizes if each <= most] or [most]
            points = [{"round_size": each, "facts.limit": max(each, least)} for each in sizes]
        for point in points:
            for name, own in experiment.rows.items():
                rows.append(Row(data, name, make_settings(_merged(common, point, own), f"{path}, row {name}")))
    return Plan(experiment.title, experiment.metrics, bool(curve), experiment.spectra, rows)


def plan_of_methods(params_path: Path, methods: Sequence[str]) -> Plan:
    """A project's own settings under each method, at the commits that the project has pinned."""
    given, pins, rows = read_mapping(params_path), Pins(params_path.parent), []
    for method in dict.fromkeys(methods):
        settings = make_settings(_merged(given, {"method": method, "guard.enabled": False}), str(params_path))
        rows.append(Row(Path(settings.facts.source).stem, method, pins.apply(settings)))
    pins.save()
    return Plan("The methods side by side", list(_METRICS), False, 0, rows)


def _merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for layer in layers for key, value in flatten(layer)}


def _read[Layout: Section](path: Path, layout: type[Layout]) -> Layout:
    try:
        return layout.model_validate(read_mapping(path))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        raise InputError(f"{path}: {key}: {problem['msg'].lower()}. See docs/experiments.md for the layout.") from error
