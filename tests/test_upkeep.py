"""Pruning the store, taking entries into it, and pinning models."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from huggingface_hub import HfApi

from factwright.errors import InputError
from factwright.pins import Pins
from factwright.settings.parsing import make_settings
from factwright.store import Entry
from factwright.upkeep import adopt, prune, store_in_use, usage
from tests.running import run, server  # noqa: F401
from tests.tiny import sample_records


def built(kind, name):
    entry = Entry.keyed(kind, name)
    entry.build(lambda folder: (folder / "result").write_text(name))
    return entry


def test_pruning_purges_a_deleted_fact_and_keeps_the_run(run, tmp_path, store, facts_file):
    records = sample_records()
    run({"facts.source": str(facts_file(records))})
    before = {path for path in store.glob("*/*/") if path.parent.name in ("facts", "targets", "round", "cases")}
    values = {"facts.source": str(facts_file(records[1:]))}
    run(values)
    assert prune(None, [tmp_path / "run"], statistics=False, dry_run=True)
    assert all(path.exists() for path in before)
    prune(None, [tmp_path / "run"], statistics=True, dry_run=False)
    assert not any(path.exists() for path in before)
    assert run(values) == {}


def test_pruning_goes_by_last_use_and_spares_what_is_not_its_own(store, tmp_path):
    old, used, statistics = built("round", "old"), built("round", "used"), built("moments", "old")
    for entry in (old, used, statistics):
        os.utime(entry.folder, (0, 0))
    used.note_use()
    (store / "round/mine").mkdir()
    (half := used.folder.with_suffix(".partial")).mkdir()
    for days, keep, message in ((None, [], "Say what to keep"), (None, [tmp_path / "typo"], "no finished run")):
        with pytest.raises(InputError, match=message):
            prune(days, keep, statistics=False, dry_run=False)
    prune(30, [], statistics=False, dry_run=False)
    assert [(each.kind, each.entries) for each in usage()] == [("moments", 1), ("round", 1)]
    assert (used.is_whole(), half.exists(), (store / "round/mine").exists()) == (True, False, True)


def test_a_store_in_use_is_not_pruned():
    entry = built("round", "any")
    command = [sys.executable, "-c", "from factwright.cli import main; main()", "cache", "prune", "--days", "0"]
    with store_in_use():
        assert "A run is using" in subprocess.run(command, capture_output=True, text=True).stderr
    assert entry.is_whole()
    subprocess.run(command, capture_output=True, check=True)
    assert not entry.is_whole()


def test_only_whole_entries_with_proper_names_are_adopted(tmp_path, monkeypatch):
    for name in ("whole", "damaged", "astray"):
        built("round", name).copy_to(tmp_path / "data" / name)
    (tmp_path / "data/damaged/result").write_text("other")
    manifest = tmp_path / "data/astray/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"kind": "../astray"}))
    monkeypatch.setenv("FACTWRIGHT_CACHE", str(tmp_path / "mine"))
    adopt(tmp_path / "data")
    assert list(tmp_path.glob("mine/*/*/")) == [Entry.keyed("round", "whole").folder]
    assert not (tmp_path / "astray").exists()


def test_a_hub_model_stays_at_its_first_commit(tmp_path, monkeypatch):
    def revisions(commit, **values):
        monkeypatch.setattr(HfApi, "resolve_revision", lambda *_, **__: SimpleNamespace(resolved=commit))
        pins = Pins(tmp_path)
        settings = pins.apply(make_settings(values))
        pins.save()
        return settings.model.revision, settings.rephrase.revision

    assert revisions("first") == ("first", None)
    assert revisions("second", method="tailoredke") == ("first", "second")
    assert revisions("third", model={"revision": "v2"}) == ("third", None)
    assert revisions("fourth", model={"name": str(tmp_path)}) == (None, None)
    (tmp_path / "models.lock").write_text("<<<<<<< HEAD")
    with pytest.raises(InputError, match=r"models\.lock is damaged"):
        revisions("fifth")
