import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from factwright.errors import InputError
from factwright.files import replacing
from factwright.store import REVISIONS, Entry, source_key


def write(folder):
    (folder / "result").write_text("whole")


def test_a_key_follows_the_inputs_and_the_revision(monkeypatch):
    key = Entry.keyed("round", {"a": 1, "b": 2}).key
    assert Entry.keyed("round", {"b": 2, "a": 1}).key == key
    assert Entry.keyed("round", {"a": 1, "b": 3}).key != key
    monkeypatch.setitem(REVISIONS, "round", 99)
    assert Entry.keyed("round", {"a": 1, "b": 2}).key != key


@pytest.mark.parametrize("name", ["result", "manifest.json"])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("wh0le")])
def test_a_damaged_entry_is_noticed_and_rebuilt(name, damage):
    entry = Entry.keyed("round")
    entry.build(write)
    damage(entry.folder / name)
    with pytest.raises(InputError, match="missing or damaged"):
        Entry.open(entry.folder)
    entry.build(write)
    assert Entry.open(entry.folder) == entry


def test_an_interrupted_build_leaves_no_entry():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    entry = Entry.keyed("round")
    with pytest.raises(KeyboardInterrupt):
        entry.build(interrupted)
    assert not entry.folder.exists()
    entry.build(write)
    assert {path.name for path in entry.folder.iterdir()} == {"result", "manifest.json"}


def test_two_builders_build_once():
    built = []

    def slowly(folder):
        built.append(folder)
        time.sleep(0.1)
        write(folder)

    with ThreadPoolExecutor() as pool:
        list(pool.map(Entry.keyed("round").build, [slowly, slowly]))
    assert len(built) == 1


def test_a_sources_key_follows_content_not_name_or_date(tmp_path):
    first, second = tmp_path / "first.txt", tmp_path / "second.txt"
    for path in (first, second):
        path.write_text("one")
    assert source_key(str(first)) == source_key(str(second))
    status = second.stat()
    time.sleep(0.02)
    second.write_text("two")
    os.utime(second, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert source_key(str(first)) != source_key(str(second))


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(tmp_path / "file") as temporary:
        temporary.write_text("ne")
        raise OSError("full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]
