from contextlib import suppress

import psutil

from qmon.ipc.spawn import HELPER_FLAG
from qmon.station import process
from qmon.station.link import local
from tests.stations import children, eventually, has_gone


def engines_of(station):
    """In a checkout, a station also runs git for a moment, to find its version."""
    with suppress(psutil.NoSuchProcess):
        return [child for child in children(station) if HELPER_FLAG in child.cmdline()]


def test_a_spare_is_handed_out_once_and_an_unused_one_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("QMON_STATIONS", str(tmp_path / "s"))  # other tests leave logs on purpose
    before = set(children())
    with process.spare_station():
        (spare,) = set(children()) - before
        taken = process.station_process(None, reads_input=False)
    assert taken.process.pid == spare.pid and not has_gone(spare)
    taken.discard()

    with process.spare_station():
        (spare,) = set(children()) - before
        (engine,) = eventually(lambda: engines_of(spare))
        named = process.station_process("night", reads_input=False)
        assert named.name == "night" and has_gone(spare)
        named.discard()
    eventually(lambda: has_gone(engine))
    assert local.names() == []  # on Windows, this removes the log that the engine held open
    assert not list(local.folder().glob("*.log"))
