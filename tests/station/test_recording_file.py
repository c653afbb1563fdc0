"""A recording belongs to one run, and its loss or its writer's death is noticed."""

import shutil
from contextlib import closing

import pytest

from qmon.analysis.status import State, status
from qmon.client.views.opening import open_trace
from qmon.model.errors import BadInput
from qmon.station.session import Session
from qmon.storage.recording.writer import RecordingWriter
from tests.client.views.test_playback import Instrument
from tests.stations import failure_of
from tests.systems import posix_only


@pytest.mark.parametrize("force", ["false", "true"])
def test_a_second_run_is_refused_even_before_the_first_has_started(start, settings, until, tmp_path, force):
    path = tmp_path / "a.qmon"
    first = start(workload="copy", record=path)
    for _ in ("starting", "running"):
        with pytest.raises(BadInput, match="another run"):
            Session(settings(record=path, force=force))
        with pytest.raises(BadInput, match="another run"):
            RecordingWriter(path, 1 << 20)
        until(first, lambda: first.history.totals.ledger.processed)
    first.stop()
    first.wait()
    first.close()
    with closing(open_trace(path)) as recording:
        assert recording.summary()["records"] == first.summary()["records"]
    assert list(tmp_path.iterdir()) == [path]


@posix_only("Windows cannot delete an open file")
def test_a_recording_that_is_deleted_is_an_error_that_names_it(start, until, tmp_path):
    path = tmp_path / "a.qmon"
    session = start(workload="copy", record=path)
    until(session, lambda: path.exists() and session.history.now_ns > 5e8)
    path.unlink()
    until(session, lambda: failure_of(session))
    assert f"{path} was replaced, moved or deleted" in failure_of(session)


def test_the_source_under_another_name_is_refused(settings, tmp_path):
    (tmp_path / "a.bin").write_bytes(bytes(64))
    (tmp_path / "b.qmon").hardlink_to(tmp_path / "a.bin")
    with pytest.raises(BadInput, match="is the source"):
        Session(settings(source=tmp_path / "a.bin", record=tmp_path / "b.qmon", force=True))


def test_the_report_of_a_dead_writer_balances_at_once(tmp_path):
    instrument = Instrument(tmp_path / "a.qmon")
    instrument.advance(1, lost=5)
    instrument.writer.commit()
    shutil.copy(tmp_path / "a.qmon", tmp_path / "dead.qmon")  # as a kill leaves it: never closed, and not locked
    with closing(open_trace(tmp_path / "a.qmon")) as growing, closing(open_trace(tmp_path / "dead.qmon")) as dead:
        assert (dead.summary()["ended"], dead.summary()["records"]["in_flight"]) == ("recording cut short", 1)
        assert dead.summary()["losses"] == growing.summary()["losses"]
        assert status(dead.history).state == State.FAILED and "Nothing is known after" in status(dead.history).reason
        for recording in (growing, dead):
            records = recording.summary()["records"]
            assert records.pop("produced") == sum(records.values())
    instrument.writer.close()
