"""Holding each hub model at the commit that it had when a project or a run's folder first used it."""

import json
from pathlib import Path

from factwright.errors import InputError
from factwright.files import write_json
from factwright.settings.parsing import given_values, make_settings
from factwright.settings.presets import REPHRASING_MODEL
from factwright.settings.schema import Settings

PINS_FILE = "models.lock"
FORMAT_VERSION = 1


class Pins:
    def __init__(self, folder: Path) -> None:
        self._path = folder / PINS_FILE
        self._saved = self._read() if self._path.is_file() else {}
        self._commits = dict(self._saved)

    def apply(self, settings: Settings) -> Settings:
        """The settings with a commit as each hub model's revision. Only a first use asks the hub."""
        rephrase = settings.rephrase
        revisions = {"model.revision": self._commit(settings.model.name, settings.model.revision)}
        if rephrase.count and not rephrase.endpoint and rephrase.model != "self":
            revisions["rephrase.revision"] = self._commit(rephrase.model or REPHRASING_MODEL, rephrase.revision)
        if not settings.changes_weights:
            revisions["baseline.revision"] = self._commit(settings.baseline.encoder, settings.baseline.revision)
        return make_settings(given_values(settings) | revisions)

    def save(self) -> None:
        if self._commits != self._saved:
            write_json(self._path, {"format_version": FORMAT_VERSION, "commits": self._commits})

    def _commit(self, name: str, revision: str | None) -> str | None:
        if Path(name).is_dir():
            return revision
        wanted = f"{name}@{revision or 'main'}"
        if wanted not in self._commits:
            from huggingface_hub import HfApi
            from huggingface_hub.errors import RevisionResolutionError

            try:
                self._commits[wanted] = HfApi().resolve_revision(name, revision=revision).resolved
            except OSError, ValueError, RevisionResolutionError:
                return revision  # Loading it says what is wrong, should the run need it.
        return self._commits[wanted]

    def _read(self) -> dict[str, str]:
        try:
            content = json.loads(self._path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise InputError(f"{self._path} has a later format version. Upgrade Factwright to read it.")
            return dict(content["commits"].items())
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self._path} is damaged. Restore it, or delete it to take each model as the hub has it now."
            ) from error
