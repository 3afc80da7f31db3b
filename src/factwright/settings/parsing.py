"""Settings from `params.yaml` and from KEY=VALUE pairs, with errors that name the key."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from factwright.errors import InputError
from factwright.settings.presets import (
    METHODS,
    NATURAL_REACH,
    NATURAL_SCHEDULE,
    REFERENCE_SCHEDULE,
    SENTENCES,
    Shape,
    shape_defaults,
)
from factwright.settings.schema import Section, Settings


def declared_settings(section: type[Section] = Settings, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Each setting's dotted key and declaration."""
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from declared_settings(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def make_settings(values: Mapping[str, Any], origin: str = "Settings", shape: Shape | None = None) -> Settings:
    """Settings from nested or dotted keys, where null means the default.

    A given value wins over the method's, that over the model's, and that over the schedule's.
    """
    given = {key: value for key, value in flatten(values) if _is_given(key, value, origin)}
    method, schedule = str(given.get("method", "default")), str(given.get("targets.schedule"))
    chosen = METHODS.get(method, {}) | given
    sentences = SENTENCES + _validated({"rephrase.count": chosen.get("rephrase.count", 0)}, origin).rephrase.count
    every_key = sentences if chosen.get("solve.stacked_keys") == "all" else 0
    layered = (
        (REFERENCE_SCHEDULE if schedule == "reference" else NATURAL_SCHEDULE if method == "default" else {})
        | (shape_defaults(shape, method, schedule, every_key) if shape else {})
        | chosen
        | ({"solve.stacked_keys": every_key} if every_key else {})
    )
    settings = _validated(layered, origin)
    if settings.rephrase.count and "targets.sentences_per_step" not in layered:
        each = -(-sentences // (NATURAL_REACH if settings.targets.optimiser == "natural" else settings.targets.steps))
        reaching = {"targets.sentences_per_step": each, "targets.sentences": given.get("targets.sentences")}
        settings = _validated(layered | reaching, origin)
    settings._given = given
    return settings


def _validated(values: Mapping[str, Any], origin: str) -> Settings:
    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        raise InputError(f"{origin}: {_explain(error.errors()[0])}.") from error


def fit_to_shape(settings: Settings, shape: Shape) -> Settings:
    """The same settings, with the defaults of a model of this shape for all that was not given."""
    return make_settings(given_values(settings), shape=shape)


def given_values(settings: Settings) -> dict[str, Any]:
    """What the user set, by dotted key."""
    return dict(flatten(settings.model_dump(exclude_unset=True))) if settings._given is None else settings._given


def read_settings(path: Path) -> Settings:
    return make_settings(read_mapping(path), str(path))


def read_mapping(path: Path) -> dict[str, Any]:
    """A YAML or JSON file of keys and values."""
    try:
        values = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path, and the folder you are in.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} should hold settings as `key: value` lines.")
    return values


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read KEY=VALUE pairs, where VALUE is YAML. The last value of a key wins."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not text.strip():
            raise InputError(f"--set {assignment}: write it as KEY=VALUE, such as fusion.alpha=3.")
        try:
            # BaseLoader leaves every scalar as text for its setting's type to read: 007 and `no` survive.
            values[key.strip()] = None if text == "null" else yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise InputError(
                f"--set {assignment}: the value is not valid YAML. Write a list as [2,3,4], and quote text."
            ) from error
    return values


def _is_given(key: str, value: object, origin: str) -> bool:
    known = dict(declared_settings())
    members = [name for name in known if name.startswith(f"{key}.")]
    if key not in known and not (members and value is None):
        near = members or get_close_matches(key, known) or [name for name in known if name.endswith(f".{key}")]
        hint = f"Did you mean {' or '.join(near)}?" if near else "`factwright settings` lists them all."
        raise InputError(f"{origin}: there is no setting '{key}'. {hint}")
    return value is not None


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested keys as dotted ones."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _explain(error: ErrorDetails) -> str:
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if error["type"] == "tuple_type":
        message = "should be a list in square brackets"
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    return f"{key} is {error['input']!r}, but {message}" if key else message
