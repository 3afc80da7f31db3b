"""From an experiment's file and a size to the runs that it needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError

from factwright.errors import InputError
from factwright.settings.parsing import flatten, make_settings, read_mapping
from factwright.settings.schema import Count, Natural, Section, Settings

Counts = Literal["small", "paper"]
Layout = TypeVar("Layout", bound=Section)


class _Size(Section):
    counts: Counts
    settings: dict[str, Any] = Field(default_factory=dict)


class _Params(Section):
    data: dict[str, str]
    settings: dict[str, Any] = Field(default_factory=dict)
    sizes: dict[str, _Size]


class _Experiment(Section):
    title: str
    spectra: Natural = 0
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
    spectra: int
    """For a figure, the number of points in each run at which spectra are drawn; 0 for a table."""
    rows: list[Row]


def read_plan(path: Path, size: str, params_path: Path, given: Mapping[str, Any]) -> Plan:
    """Later settings win: the params', the size's, the experiment's, the `given` ones, the row's."""
    experiment, params = _read(path, _Experiment), _read(params_path, _Params)
    if size not in params.sizes:
        raise InputError(f"{params_path} has no size {size}. Choose one of {', '.join(params.sizes)}.")
    chosen, rows = params.sizes[size], []
    for data, counts in experiment.facts.items():
        if data not in params.data or chosen.counts not in counts:
            raise InputError(f"{path}: {data} needs a `{chosen.counts}` count there and a source in {params_path}.")
        facts = {"facts.source": params.data[data], "facts.limit": counts[chosen.counts]}
        for name, own in experiment.rows.items():
            layers = (facts, params.settings, chosen.settings, experiment.settings, given, own)
            values = {key: value for layer in layers for key, value in flatten(layer)}
            rows.append(Row(data, name, make_settings(values, f"{path}, row {name}")))
    return Plan(experiment.title, experiment.spectra, rows)


def _read(path: Path, layout: type[Layout]) -> Layout:
    try:
        return layout.model_validate(read_mapping(path))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        raise InputError(f"{path}: {key}: {problem['msg'].lower()}. See docs/experiments.md for the layout.") from error
