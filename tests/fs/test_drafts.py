"""A later write clears the drafts of dead writers, and never those of live ones."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fs_support import writing
from support import run_python

import tfcffi as tfc
from tfcffi import fs
from tfcffi.core import draft_names
from tfcffi.core.drafts import draft_folder

WRITES = {
    "file": "tfc.fs.write(folder + '/f', 'x')",
    "checkpoint": "tfc.Checkpoint.save(folder + '/c', {'a': 1})",
    "model": "tfc.SavedModel.export(folder + '/m', tfc.function(lambda: tfc.tensor(1)))",
}


@pytest.fixture(autouse=True)
def sweeping_always(monkeypatch):
    monkeypatch.setattr(draft_names, "_SWEEPING_SHARE", float("inf"))


def drafts(folder):
    return [name for name in os.listdir(folder) if name.startswith(draft_names.DRAFT_PREFIX)]


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_the_next_write_clears_what_a_killed_one_left(tmp_path, write):
    run_python(
        f"""
        import os, sys
        folder = "{tmp_path}"
        is_publishing = lambda event, paths: event == "os.rename" and folder in str(paths)
        sys.addaudithook(lambda *event: is_publishing(*event) and os.kill(os.getpid(), 9))
        {write}
        """,
        returncode=-signal.SIGKILL,
    )
    assert os.listdir(tmp_path) == drafts(tmp_path) != []
    assert fs.listdir(tmp_path) == []
    exec(write, {"tfc": tfc, "folder": str(tmp_path)})
    assert os.listdir(tmp_path) and not drafts(tmp_path)


def test_a_live_writers_drafts_stay_however_old(posix, tmp_path):
    with writing(f"{posix}/slow") as do, draft_folder(f"{tmp_path}/m"):
        do(b"kept")
        for name in drafts(tmp_path):
            os.utime(tmp_path / name, (0, 0))
        fs.write(tmp_path / "f", "x")
        assert len(drafts(tmp_path)) == 2
        do("close")
    assert (tmp_path / "slow").read_text() == "kept"


def test_writers_that_sweep_at_once_lose_nothing(tmp_path):
    def write(index):
        fs.write(tmp_path / str(index), "x")
        with draft_folder(f"{tmp_path}/m") as folder:
            fs.write(f"{folder}/f", "x")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(200)))
    assert sorted(map(int, os.listdir(tmp_path))) == list(range(200))


def test_another_machines_draft_goes_only_once_it_is_old(tmp_path):
    draft = tmp_path / f"{draft_names.DRAFT_PREFIX}elsewhere"
    draft.touch()
    fs.write(tmp_path / "f", "x")
    assert draft.exists()
    os.utime(draft, (0, 0))
    fs.write(tmp_path / "f", "x")
    assert not draft.exists()


@pytest.mark.parametrize("write", ["file", "checkpoint"])
def test_remote_drafts_go_once_they_are_old(faulty, monkeypatch, write):
    filesystem, scheme = faulty
    recent = draft_names.draft_beside("/d/f")
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 1000.0)
        old = draft_names.draft_beside("/d/f")
    filesystem.pipe({recent: b"x", f"{old}/0.index": b"x"})
    exec(WRITES[write], {"tfc": tfc, "folder": f"{scheme}d"})
    assert [name for name in filesystem.store if draft_names.DRAFT_PREFIX in name] == [recent]
