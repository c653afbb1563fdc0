import json
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress

import numpy as np
import pytest

from qmon.client.views.opening import open_trace
from qmon.ipc.spawn import own_command
from qmon.model.errors import BadInput
from qmon.model.messages import Note, Report
from qmon.station.session import Session
from qmon.storage.recording.writer import RecordingWriter
from tests.plotted import plotted
from tests.systems import posix_only

LOSSY = {"workload": "copy", "rate": 200, "buffers": 1}  # one buffer loses every second record


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.qmon"


def opened(path):
    with closing(open_trace(path)) as watched:
        watched.need(0, watched.history.now_ns)
    return watched


def wait_for_file(path, condition):
    end_s = time.monotonic() + 60
    while time.monotonic() < end_s:
        with suppress(BadInput):
            if condition(history := opened(path).history):
                return history
        time.sleep(0.05)
    raise AssertionError("the recording never got that far")


def test_a_recording_equals_its_run(start, until, path):
    session = start(**LOSSY, record=path)
    until(session, lambda: session.history.totals.ledger.dropped > 5)
    session.tell(Note(1000, "Robert'); DROP TABLE events; -- µ"))
    session.change(session.settings.with_options({"rate": "max", "buffers": "4"}))
    until(session, lambda: len(session.history.setups) == 2)
    assert session.recording == path
    session.stop()
    session.wait()
    watched, live = opened(path), session.history
    assert session.recording is None and list(path.parent.iterdir()) == [path]
    assert watched.summary() == session.summary() and watched.assessment == session.assessment
    assert watched.history.setups == live.setups
    assert sorted(entry.text for entry in watched.history.log) == sorted(entry.text for entry in live.log)
    for theirs, ours in zip(watched.history.detail.tables, live.detail.tables, strict=True):
        assert np.array_equal(theirs.rows, ours.rows)
    assert np.array_equal(watched.history.trends.rows, live.trends.rows)
    assert plotted(watched.history.signal).spectrum_db.size


def test_a_recording_that_starts_and_stops_mid_run_has_every_loss_and_aborts_nothing(start, until, path):
    session = start(**LOSSY)
    until(session, lambda: session.history.totals.ledger.dropped > 5)
    reports = threading.Semaphore(0)
    session.add_tap(lambda message: isinstance(message, Report) and reports.release())
    assert all(reports.acquire(timeout=60) for _ in range(3))  # these wait unseen by the history
    session.start_recording(path, False)
    with pytest.raises(BadInput, match="being recorded"):
        session.start_recording(path.with_name("other.qmon"), False)
    later_ns = session.history.now_ns + 300_000_000
    until(session, lambda: session.history.now_ns > later_ns)
    session.stop_recording()
    history = opened(path).history
    ledger = history.totals.ledger
    assert session.running and history.finished.ended == "recording stopped"
    assert ledger.balanced and not ledger.aborted
    assert history.episodes.marks["count"].sum() == sum(one.records for one in history.episodes.all) == ledger.dropped
    assert history.detail.commands.rows["record"][0] == 0
    with pytest.raises(BadInput, match="already exists"):
        session.start_recording(path, False)


def test_the_recording_grows_while_nobody_pumps(start, path):
    session = start(**LOSSY, record=path)
    history = wait_for_file(path, lambda history: history.totals.ledger.dropped > 5)
    assert session.history.now_ns == 0 and history.episodes.all


def test_a_stuck_disk_holds_up_neither_the_run_nor_its_watcher(start, until, path, monkeypatch):
    free, add_report = threading.Event(), RecordingWriter.add_report
    monkeypatch.setattr(RecordingWriter, "add_report", lambda *arguments: (free.wait(60), add_report(*arguments)))
    session = start(**LOSSY, record=path)
    until(session, lambda: session.history.totals.ledger.produced > 40)
    free.set()
    session.stop()
    session.wait()
    assert opened(path).summary() == session.summary()


def test_bad_paths_are_refused_before_the_run(settings, path):
    path.write_text("precious")
    for options, words in [
        ({"record": path}, "already exists"),
        ({"record": path.parent}, "is a folder"),
        ({"record": path / "below"}, "does not exist"),
        ({"record": path, "source": path, "force": True}, "is the source"),
        ({"record": path, "output": path, "force": True}, "is the output"),
    ]:
        with pytest.raises(BadInput, match=words):
            Session(settings(**options))
    assert path.read_text() == "precious"


def test_a_run_that_never_starts_makes_and_replaces_no_file(run, path):
    assert run(record=path, workload="nonesuch").history.finished.error
    assert not list(path.parent.iterdir())
    path.write_text("precious")
    run(record=path, workload="nonesuch", force=True)
    assert path.read_text() == "precious"


def test_after_a_kill_all_that_was_committed_opens(path):
    command = own_command("run", "--workload=copy", "--rate=500", f"--record={path}")
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        try:
            seen = wait_for_file(path, lambda history: history.totals.commands > 100)
        finally:
            child.kill()
    history = opened(path).history
    assert history.now_ns >= seen.now_ns and history.totals.ledger.balanced
    assert len(history.detail.commands) == history.totals.commands


def test_a_kill_in_the_middle_of_a_write_is_undone(path):
    code = """
import os, sys
from pathlib import Path
from qmon.model.messages import Note
from qmon.storage.recording.writer import RecordingWriter
writer = RecordingWriter(Path(sys.argv[1]), 1 << 30)
writer.add_event(Note(1, "kept"))
writer.commit()
writer._db.execute("PRAGMA cache_size = 2")
for _ in range(50):
    writer.add_event(Note(2, os.urandom(20_000).hex()))
os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == 9
    assert path.stat().st_size > 500_000
    assert [note["text"] for note in opened(path).summary()["notes"]] == ["kept"]


@posix_only("RLIMIT_FSIZE stands in for a full disk")
def test_a_full_disk_raises_the_alarm_and_acquisition_goes_on(path):
    code = """
import json, resource, sys
from contextlib import closing
from qmon.station.session import Session
from qmon.model.settings import Settings
with closing(Session(Settings(workload="copy", rate=2000.0, record_size=4096, record=sys.argv[1]))) as session:
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # the helper has started without it
    while session.running and not session.history.account.faults:
        session.pump(0.1)
    processed = session.history.totals.ledger.processed
    while session.running and session.history.totals.ledger.processed < processed + 100:
        session.pump(0.1)
    failure = session.history.account.faults[0].text
    print(json.dumps([session.running, session.recording, failure, session.summary()["notices"]]))
"""
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    running, recording, alarm, notices = json.loads(done.stdout)
    assert running and recording is None and str(path) in alarm and alarm in notices
    history = opened(path).history
    assert history.setup and len(history.detail.commands) == history.totals.commands
