"""The stations' folder, and what happens when it is not as it should be."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from multiprocessing import connection

import pytest

from qmon.model.errors import Failure
from qmon.station.link import local
from tests.systems import posix_only

pytestmark = posix_only("Windows cannot delete an open entry, and has no modes")


@pytest.fixture
def place(tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("s") / "stations"
    monkeypatch.setenv("QMON_STATIONS", str(path))
    return path


def delete(place, pattern):
    if pattern is None:
        shutil.rmtree(place)
    else:
        next(place.glob(pattern)).unlink()


@pytest.mark.parametrize("pattern", [None, "*.station", "*.sock"], ids=["folder", "entry", "socket"])
def test_a_station_whose_files_are_deleted_reappears(place, pattern):
    with ThreadPoolExecutor() as pool, closing(local.Listener("bench")) as listener:
        for _ in range(2):
            waiting = pool.submit(listener.accept)
            delete(place, pattern)
            listener.refresh()
            assert local.names() == ["bench"]
            with closing(local.connect("bench")) as client, closing(waiting.result(60)) as served:
                client.send_bytes(b"hello")
                assert served.recv_bytes() == b"hello"
    assert not list(place.iterdir())


def test_a_station_ends_cleanly_without_its_folder(place):
    with ThreadPoolExecutor() as pool, closing(local.Listener("bench")) as listener:
        waiting = pool.submit(listener.accept)
        shutil.rmtree(place)
    listener.refresh()
    assert waiting.result() is None and not place.exists()


@pytest.mark.parametrize("refreshes", [False, True])
def test_a_namesake_keeps_its_entry(place, refreshes):
    first = local.Listener("bench")
    shutil.rmtree(place)
    with closing(local.Listener("bench")):
        if refreshes:
            first.refresh()
            assert local.names() == ["bench", f"bench-{os.getpid()}"]
        first.close()
        assert local.names() == ["bench"]
        local.connect("bench").close()


def test_a_station_waits_until_its_folder_is_private_again(place):
    with closing(local.Listener("bench")) as listener:
        shutil.rmtree(place)
        place.mkdir()
        place.chmod(0o755)
        listener.refresh()
        assert not list(place.iterdir())
        place.chmod(0o700)
        listener.refresh()
        assert local.names() == ["bench"]


@pytest.mark.parametrize(("make", "mode"), [("mkdir", "755 (drwxr-xr-x)"), ("touch", "755 (-rwxr-xr-x)")])
def test_the_refusal_of_a_folder_names_it_and_its_mode(place, make, mode):
    getattr(place, make)()
    place.chmod(0o755)
    with pytest.raises(Failure) as refusal:
        local.names()
    assert f"{place} cannot be used: its mode is {mode}" in str(refusal.value)


def test_hanging_up_during_a_receive_reads_as_the_end_of_the_connection():
    ours, theirs = connection.Pipe()
    frames = local.LocalFrames(ours)

    def receive_as_on_windows(maxlength):
        ours.close()
        raise TypeError("PeekNamedPipe() argument 1 must be int, not None")

    ours.recv_bytes = receive_as_on_windows
    with theirs, pytest.raises(EOFError):
        frames.recv_bytes()
