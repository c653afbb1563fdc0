"""Whole runs from a shared ring, on the real device."""

import itertools
import os
import subprocess
import sys
import time
import uuid
import weakref
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest

from qmon import ring
from qmon.analysis.status import describe_new_losses
from qmon.client.views.opening import open_trace
from qmon.engine.opencl.devices import Device
from qmon.engine.producers import shared_pinning, shared_ring
from qmon.model.errors import BadInput, Failure
from qmon.model.losses import Place
from qmon.ring import Writer
from qmon.station.session import Session
from tests.sources.programs import compile_c

ROOT = Path(__file__).parents[3]


@pytest.fixture
def name():
    yield (name := f"test-{uuid.uuid4().hex}")
    assert not ring.path_of(name).exists()


@pytest.fixture
def queue():
    device = Device(None)  # kept until the test ends: with Intel's runtime, a queue does not keep its context valid
    yield device.queue()


@pytest.fixture
def copying(start, name, tmp_path):
    return lambda **more: start(source=f"shm:{name}", workload="copy", output=tmp_path / "out.h5", **more)


def content(number, nbytes):
    return np.random.default_rng(number).integers(256, size=nbytes, dtype=np.uint8)


def send(writer, numbers):
    """Returns the numbers that found a slot."""
    kept = []
    for number in numbers:
        if (slot := writer.claim()) is not None:
            slot[:] = content(number, len(slot))
            writer.publish()
            kept.append(number)
    return kept


def ledger(session):
    return session.history.totals.ledger


def notices(session):
    return " ".join(entry.text for entry in session.history.log if entry.kind == "notice")


def assert_holds(folder, numbers, contents=None, holed=()):
    with h5py.File(folder / "out.h5") as file:
        assert file["record"][:].tolist() == list(numbers) and file["holed"][:].tolist() == list(holed)
        for result, number in zip(file["results"][:], contents or numbers, strict=True):
            assert np.array_equal(result, content(number, len(result)))


def send_in_floods(session, writer, until):
    until(session, lambda: writer.wait_for_reader(0))
    kept = []
    for flood in range(4):
        until(session, lambda: ledger(session).processed == len(kept))  # noqa: B023
        kept += send(writer, range(30 * flood, 30 * flood + 30))
    return kept


@pytest.mark.parametrize(
    "options",
    [{}, {"batch": 4}, {"batch": "auto"}, {"submit": "pre-armed"}, {"submit": "pre-armed", "batch": 4},
     {"memory": "pageable"}],
    ids=str,
)  # fmt: skip
def test_each_record_is_a_result_or_a_drop_under_its_own_number(copying, name, until, tmp_path, options):
    session = copying(host_time="10ms", **options)
    with Writer(name, 1000, 14) as writer:
        kept = send_in_floods(session, writer, until)
    session.wait()
    assert (session.history.finished.ended, session.history.finished.error) == ("end of source", None)
    assert (ledger(session).produced, ledger(session).dropped) == (120, writer.dropped) and writer.dropped
    assert_holds(tmp_path, kept)


@pytest.mark.parametrize(("record_bytes", "batch"), [(1000, "auto"), (100_000, 2)])
def test_where_the_driver_cannot_pin_threads_copy(settings, name, until, tmp_path, monkeypatch, record_bytes, batch):
    def refuse(queue, memory):
        raise shared_pinning.CannotPin("no such luck")

    monkeypatch.setattr(shared_ring, "pin", refuse)
    monkeypatch.setattr(shared_ring, "_COPY_BYTES", 30_000)
    options = settings(source=f"shm:{name}", workload="copy", output=tmp_path / "out.h5", engine="thread", batch=batch)
    with closing(Session(options)) as session:
        with Writer(name, record_bytes, 9) as writer:
            kept = send_in_floods(session, writer, until)
        session.wait()
    assert "(no such luck), so" in notices(session) and ledger(session).dropped == writer.dropped
    assert_holds(tmp_path, kept)


def test_slow_uploads_show_that_memory_is_not_pinned(monkeypatch, queue):
    times_ns = iter(np.cumsum([0, 5000, 0, 1000] * 5).tolist())
    monkeypatch.setattr(shared_pinning, "perf_counter_ns", lambda: next(times_ns))
    with pytest.raises(shared_pinning.CannotPin, match=r"2(\.0*)? GB/s, against 10(\.0*)? GB/s"):
        shared_pinning._check_speed(queue, np.zeros(10_000, np.uint8))


@pytest.mark.parametrize(("batch", "periods"), [(1, 1999), (3, 1997), ("auto", 1999)])
def test_the_writers_slots_set_the_deadline(copying, name, until, batch, periods):
    with Writer(name, 64, 2000, sample_rate=32 * 100) as writer:
        session = copying(batch=batch, buffers=4, max_memory="1MiB")
        until(session, lambda: writer.wait_for_reader(0) and session.history.setups)
    assert session.history.setup.deadline_ns == pytest.approx(periods * 1e7)
    session.wait()
    assert "buffers is ignored" in notices(session)


def test_a_run_begins_now_if_the_ring_had_filled_up(copying, name, until, tmp_path):
    with Writer(name, 1000, 4) as writer:
        send(writer, range(50))
        session = copying()
        until(session, lambda: writer.wait_for_reader(0))
        send(writer, [50, 51])
    session.wait()
    assert ledger(session).lost == 0 and "dropped 46" in notices(session) and "skipped 4" in notices(session)
    assert session.history.totals.holed == 0
    assert_holds(tmp_path, range(2), [50, 51])


@pytest.mark.parametrize("options", [{}, {"batch": 1}, {"batch": 4}], ids=str)
def test_a_backlog_keeps_its_true_times_and_is_not_judged(copying, name, until, tmp_path, monkeypatch, options):
    ages_s = [30, 29.9, 10, 5]
    with Writer(name, 1000, 16, sample_rate=500) as writer:
        now_ns = time.perf_counter_ns()
        for number, age_s in enumerate(ages_s):
            with monkeypatch.context() as patch:
                patch.setattr(time, "perf_counter_ns", lambda: now_ns - round(age_s * 1e9))  # noqa: B023
                send(writer, [number])
        session = copying(record=tmp_path / "run.qmon", **options)
        until(session, lambda: ledger(session).processed == 4)
        send(writer, range(4, 8))
    session.wait()
    with h5py.File(tmp_path / "out.h5") as file:
        times_s = file["time_s"][:]
    assert times_s[:4] - times_s[0] == pytest.approx(ages_s[0] - np.array(ages_s), abs=1e-6)
    assert times_s[3] < -5 and times_s[4] > 0
    totals = session.history.totals
    assert totals.latency_ns.counts.sum() == totals.deadline_used.counts.sum() == 4
    with closing(open_trace(tmp_path / "run.qmon")) as recording:
        assert recording.summary()["records"]["processed"] == 8


def test_every_record_of_a_killed_engine_is_in_a_file_or_counted(settings, start, name, until, tmp_path):
    options = {"source": f"shm:{name}", "workload": "copy"}
    with Writer(name, 1000, 64) as writer:
        with closing(Session(settings(**options, output=tmp_path / "first.h5"))) as first:
            until(first, lambda: writer.wait_for_reader(0))
            send(writer, range(40))
            while writer._words[ring.RELEASED] < 40:
                time.sleep(0.001)
            first.engine.process.kill()
            first.wait()
        second = start(**options)
        until(second, lambda: writer.wait_for_reader(0))
    second.wait()
    known = first.history.totals.ledger.produced
    assert known + second.history.totals.losses.get("abandoned", 0) >= 40


def test_a_burst_while_a_waiting_run_builds_its_kernels_is_in_the_ledger(copying, name, until, tmp_path):
    session = copying()
    until(session, lambda: "Waiting for a program" in notices(session))
    engine = psutil.Process(session.engine.process.pid)
    with Writer(name, 1000, 4) as writer:
        engine.suspend()
        kept = send(writer, range(50))
        engine.resume()
    session.wait()
    assert (ledger(session).produced, ledger(session).dropped) == (50, 46)
    assert_holds(tmp_path, kept)


def test_a_killed_writer_is_followed_by_the_next_until_the_format_changes(copying, name, until, tmp_path):
    code = (
        "import os, sys, numpy as np; from qmon.ring import Writer\n"
        f"ring = Writer({name!r}, 1000, 8); ring.wait_for_reader()\n"
        "ring.claim()[:] = np.random.default_rng(int(sys.argv[1])).integers(256, size=1000, dtype=np.uint8)\n"
        "ring.publish(); ring.claim()[:500] = 0; os._exit(0)"
    )
    session = copying()
    for number in range(2):
        subprocess.run([sys.executable, "-c", code, str(number)], check=True)
    with Writer(name, 2000, 8):
        session.wait()
    assert "another format" in str(session.history.finished.error) and ledger(session).lost == 0
    assert session.history.totals.holed == 1
    assert (
        describe_new_losses(session.history, {}, Place.UPSTREAM)
        == "The input has a gap in or just before 1 record, so data is missing."
    )
    assert_holds(tmp_path, [0, 1], holed=[1])


def test_settings_change_with_no_record_lost(copying, name, until, tmp_path):
    session = copying(records=30)
    with Writer(name, 1000, 64) as writer:
        until(session, lambda: writer.wait_for_reader(0))
        for turn, batch in enumerate(("4", "auto", "1")):
            session.change(session.settings.with_options({"batch": batch}))
            send(writer, range(9 * turn, 9 * turn + 9))
            until(session, lambda: len(session.history.setups) == turn + 2)  # noqa: B023
        send(writer, range(27, 40))
        session.wait()
    assert session.history.finished.ended == "records"
    assert_holds(tmp_path, range(30))


@pytest.mark.parametrize("ended", ["stopped", "end of source"])
def test_a_run_ends_while_a_chain_is_armed_for_a_silent_writer(copying, name, until, tmp_path, ended):
    session = copying(submit="pre-armed")
    with Writer(name, 1000, 4) as writer:
        until(session, lambda: writer.wait_for_reader(0))
        send(writer, range(2))
        until(session, lambda: ledger(session).processed == 2)
        (session.stop if ended == "stopped" else writer.close)()
        until(session, lambda: not session.running)
    assert session.history.finished.ended == ended
    assert_holds(tmp_path, range(2))


def test_stop_ends_at_the_first_drop(copying, name, until, tmp_path):
    session = copying(on_overrun="stop", host_time="20ms")
    with Writer(name, 1000, 4) as writer:
        until(session, lambda: writer.wait_for_reader(0))
        sent = 0
        while send(writer, [sent]):
            sent += 1
        session.wait()
    assert (session.history.finished.ended, ledger(session).dropped) == ("overrun", 1)
    assert_holds(tmp_path, range(sent))


@pytest.mark.parametrize("options", [{"on_overrun": "wait"}, {"on_overrun": "overwrite"}, {"batch": 5}], ids=str)
def test_settings_that_a_shared_ring_cannot_follow_are_refused(run, name, options):
    with Writer(name, 1000, 4):
        assert isinstance(run(source=f"shm:{name}", workload="copy", **options).history.finished.error, BadInput)


def test_a_long_wait_for_a_writer_can_be_stopped(settings, name, until):
    quarter_seconds = itertools.count(step=0.25)
    with closing(Session(settings(source=f"shm:{name}"), clock=quarter_seconds.__next__)) as session:
        until(session, lambda: "Waiting for a program" in notices(session))
        for _ in range(1000):
            session.pump()
        session.stop()
        session.pump()  # before the engine can have answered
        while session.running:
            session.pump(0.5)
    assert session.history.finished.ended == "stopped"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the ring's file is not its memory")
def test_a_ring_that_is_cut_short_ends_the_run(copying, name, until):
    session = copying()
    with Writer(name, 1000, 4) as writer:
        until(session, lambda: writer.wait_for_reader(0))
        send(writer, range(2))
        until(session, lambda: ledger(session).processed == 2)
        os.truncate(ring.path_of(name), 8192)
        session.wait()
    assert isinstance(error := session.history.finished.error, Failure) and "truncated" in str(error)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the engine's mappings")
def test_the_engine_releases_the_ring_after_a_run(copying, name, until):
    session = copying()
    engine = psutil.Process(session.engine.process.pid)
    with Writer(name, 1000, 4) as writer:
        until(session, lambda: writer.wait_for_reader(0))
        send(writer, range(2))
        assert any(name in mapping.path for mapping in engine.memory_maps())
    session.wait()
    assert not any(name in mapping.path for mapping in engine.memory_maps())


def test_the_python_example_sends_images(start, name):
    session = start(source=f"shm:{name}", workload="copy")
    subprocess.run([sys.executable, ROOT / "examples/ring_writer.py", name, "--frames", "5"], check=True)
    session.wait()
    assert (ledger(session).processed, session.history.setup.source.shape) == (5, (256, 256))


def test_the_c_example_sends_its_tone(start, name, tmp_path):
    program = compile_c(ROOT / "examples/ring_writer.c", tmp_path)
    session = start(source=f"shm:{name}", output=tmp_path / "out.h5")
    subprocess.run([program, name, "1000", "20"], check=True)
    session.wait()
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["frequency"][:][file["results"][:, 0].argmax(1)].tolist() == [1000 * 32768 / 64] * 20


def test_pinned_memory_stays_mapped_while_its_opencl_buffer_exists(queue):
    memory = np.zeros(1 << 16, np.uint8)
    alive, view = weakref.ref(memory), shared_pinning.pin(queue, memory)[:100]
    del memory
    assert alive() is not None
    del view
    assert alive() is None
