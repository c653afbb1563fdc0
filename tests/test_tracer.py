import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

from qmon.client.views.opening import open_trace
from qmon.model.trace import NONE
from qmon.programs.clock import PassiveClock
from qmon.tracer import Tracer
from tests.engine.stand_ins import constant_timestamps, count_ticks, real_timestamp
from tests.systems import posix_only

ROOT = Path(__file__).parents[1]
DATA = np.zeros(4096, np.uint8)


@pytest.fixture(scope="module")
def context():
    return cl.create_some_context(interactive=False)


@pytest.fixture
def queue(context):
    return cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lab.qmon"


def upload(queue, **more):
    memory = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, DATA.nbytes)
    return cl.enqueue_copy(queue, memory, DATA, is_blocking=False, **more)


def loaded(path):
    with closing(open_trace(path)) as watched:
        watched.need(0, watched.history.now_ns)
    return watched


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)


def test_rows_have_the_drivers_timestamps_and_no_invented_values(queue, path):
    with Tracer(path) as tracer:
        events = [tracer.add(upload(queue), record=2**33 + index, nbytes=4096) for index in range(20)]
        tracer.add(cl.enqueue_marker(queue), "<b>fence</b>")
        queue.finish()
    watched = loaded(path)
    rows, summary = watched.history.detail.commands.rows[:20], watched.summary()
    assert [(one.name, one.kind) for one in watched.history.stages] == [("upload", "upload"), ("<b>fence</b>", "other")]
    assert rows["record"].tolist() == [2**33 + index for index in range(20)]
    assert rows["end"] - rows["start"] == pytest.approx([e.profile.end - e.profile.start for e in events], 1e-3, 2)
    assert (rows["call_start"] == NONE).all()
    assert (summary["commands"], summary["queues_used"], summary["ended"]) == (21, 1, "tracer closed")
    assert summary["records"]["dropped"] is None and summary["headroom"] is None


def test_timestamps_in_ticks_are_scaled_and_the_recording_says_so(queue, path, monkeypatch):
    count_ticks(monkeypatch)
    with Tracer(path) as tracer:
        events = [tracer.add(upload(queue))]
        time.sleep(0.05)
        events.append(tracer.add(upload(queue)))
        queue.finish()
    watched = loaded(path)
    first_ns, second_ns = (real_timestamp(event, cl.profiling_info.START) for event in events)
    assert np.diff(watched.history.detail.commands.rows["start"])[0] == pytest.approx(second_ns - first_ns, 0.02)
    (notice,) = watched.summary()["notices"]
    assert "ticks of 41." in notice


def test_constant_timestamps_are_not_drawn_and_overruns_are_still_counted(queue, path, monkeypatch):
    constant_timestamps(monkeypatch)
    with Tracer(path) as tracer:
        for _ in range(3):
            tracer.add(upload(queue)).wait()
        tracer.overrun(2)
    summary = loaded(path).summary()
    assert (summary["commands"], summary["records"]["dropped"], summary["advice"]) == (0, 2, [])
    assert "cannot be trusted: they do not advance" in summary["notices"][0]
    assert summary["notices"][-1].startswith("3 events left out")


def test_a_running_program_is_followed_with_its_overruns(queue, path):
    with Tracer(path) as tracer, closing(open_trace(path)) as watched:
        tracer.add(upload(queue)).wait()
        for _ in range(10_000):
            tracer.overrun(3, record=7)
        end_s = time.monotonic() + 60
        while watched.history.totals.ledger.dropped < 30_000 and time.monotonic() < end_s:
            watched.pump(0.1)
        assert watched.history.finished is None
        assert watched.history.totals.commands == 1
        assert sum(episode.records for episode in watched.history.episodes.all) == 30_000


def test_when_full_it_refuses_and_counts_and_never_waits_for_a_gated_command(context, queue, path):
    gate = cl.UserEvent(context)
    tracer = Tracer(path, max_pending=5)
    events = [upload(queue, wait_for=[gate]) for _ in range(12)]
    for event in events:
        assert tracer.add(event) is event
    tracer.close()
    gate.set_status(cl.command_execution_status.COMPLETE)
    queue.finish()
    watched = loaded(path)
    assert tracer.refused == 7
    assert [text.split(" left out")[0] for text in watched.summary()["notices"]][-2:] == ["7 events", "5 events"]
    assert len(watched.history.detail.missing.starts)


def test_what_cannot_be_traced_is_counted(context, queue, path):
    with Tracer(path) as tracer:
        tracer.add(upload(cl.CommandQueue(context))).wait()
        tracer.add(None)
        tracer.add(upload(queue), record="three").wait()
        tracer.add(upload(queue), buffer=1 << 70).wait()
        tracer.overrun("many")
        tracer.add(upload(queue)).wait()
    summary = loaded(path).summary()
    assert tracer.error is None and summary["commands"] == 1
    assert any(text.startswith("1 event") and "PROFILING_ENABLE" in text for text in summary["notices"])
    assert any(text.startswith("3 events") and "whole numbers" in text for text in summary["notices"])


def test_a_file_that_cannot_be_written_does_not_break_the_host(queue, path, caplog):
    path.write_text("precious")
    with Tracer(path) as tracer:
        tracer.add(upload(queue)).wait()
        tracer.overrun()
    assert "force=True" in tracer.error and tracer.error in caplog.text
    assert path.read_text() == "precious"


@posix_only("RLIMIT_FSIZE stands in for a full disk")
def test_a_full_disk_does_not_break_the_host(path):
    code = """
import resource, sys, pyopencl as cl
from qmon.tracer import Tracer
queue = cl.CommandQueue(cl.create_some_context(False), properties=cl.command_queue_properties.PROFILING_ENABLE)
tracer = Tracer(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))
while tracer.error is None:
    tracer.add(cl.enqueue_marker(queue)).wait()
tracer.add(cl.enqueue_marker(queue)).wait()
"""
    done = python(code, path)
    assert done.returncode == 0 and "qmon is not tracing. Cannot write" in done.stderr
    assert loaded(path).history.observed


def test_the_example_accounts_for_every_record_and_imports_nothing_more(path):
    code = """
import runpy, sys, qmon.engine.opencl.pocl_wheel
before = set(sys.modules)
runpy.run_path("examples/double_buffer.py", run_name="__main__")
new = {name for name in set(sys.modules) - before if name.startswith(("qmon.", "PySide"))}
assert {name.split(".")[1] for name in new} == {"tracer", "model", "programs", "storage"}, new
"""
    done = python(code, path, "--records", 40, "--stall-at", 0.1)
    assert done.returncode == 0, done.stderr
    processed, lost = (int(word) for word in done.stdout.split() if word.isdigit())
    summary = loaded(path).summary()
    assert lost and (summary["commands"], summary["records"]["dropped"]) == (3 * processed, lost)
    assert summary["ended"] == "tracer closed"


def test_the_clock_follows_drift_and_keeps_the_order():
    clock, random, ends_ns = PassiveClock(), np.random.default_rng(0), []
    for look in range(2000):
        host_ns = look * 50_000_000 + np.arange(10)[:, None] * 5_000_000 + np.array([0, 0, 0, 5_000_000])
        stamps = 10**18 + host_ns + host_ns // 50_000
        mapped = clock.to_host(stamps, host_ns[:, 0] + random.integers(2000, 300_000, 10))
        ends_ns += mapped[:, 2:].ravel().tolist()
    assert np.abs(mapped - host_ns).max() < 60_000  # left alone, the drift would be 2 ms
    assert (np.diff(ends_ns) >= 0).all()


@pytest.mark.parametrize("numbered", [True, False])
def test_records_are_counted_and_timed_whether_or_not_the_program_numbers_them(queue, path, numbered):
    with Tracer(path, period_s=1, buffers=600) as tracer:
        for record in range(30):
            for name in ("first", "second"):
                tracer.add(upload(queue), name, record=record if numbered else NONE, nbytes=4096).wait()
    summary = loaded(path).summary()
    assert (summary["records"]["processed"], summary["cycle_commands"]) == (
        pytest.approx(30, abs=4 * (not numbered)),
        2,
    )
    assert summary["bytes_per_s"] == pytest.approx(8192 * summary["records_per_s"])
    assert summary["latency_s"]["max"] > 0 and summary["headroom"] > 0.9
    assert "both period_s" in Tracer(path, force=True, period_s=1).error
