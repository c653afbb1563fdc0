"""Whatever fails, the ledger balances, the cause is named, and nothing hangs or is left running."""

import itertools
import time
from contextlib import closing

import psutil
import pytest

from qmon.model.trace import Activity
from qmon.station.engines import list_devices
from qmon.station.session import Session
from tests.systems import linux_only

WORKLOAD = """
program = "fault.cl"
parameters.broken = { default = 0, min = 0, max = 1 }
buffers.data = "input_bytes"
stages = [
    { name = "up", upload = "data" },
    { name = "fault", kernel = "fault", args = ["data", "broken"], global_size = 1 },
]
"""
FAULTS = {
    "crash": "if (broken) data[1L << 45] = 1;",
    "hang": "while (broken) data[0]++;",
}


@pytest.fixture
def faulty(tmp_path):
    """Kernel faults run on a CPU device only: they could wedge a GPU."""
    device = next((one for one in list_devices() if one.kind == "CPU"), None)
    if device is None:
        pytest.skip("there is no CPU device")

    def faulty(fault):
        (tmp_path / "fault.cl").write_text(
            f"kernel void fault(global volatile uchar *data, int broken) {{ {FAULTS[fault]} }}"
        )
        (tmp_path / "fault.toml").write_text(WORKLOAD)
        timeout_s = 2 if fault == "hang" else 60  # Intel's runtime can take seconds to print a backtrace and exit
        return {
            "workload": tmp_path / "fault.toml",
            "device": device.index,
            "hang_timeout": timeout_s,
            "record_size": 64,
        }

    return faulty


@pytest.mark.kernel_fault
@pytest.mark.parametrize(
    ("fault", "submit", "message"),
    [
        ("crash", "on-arrival", "The engine died"),
        ("hang", "on-arrival", "Look for an endless loop in the kernel fault"),
        ("hang", "blocking", "has not answered"),
    ],
)
def test_a_kernel_fault_ends_only_the_engine_process(start, until, faulty, fault, submit, message):
    session = start(**faulty(fault), submit=submit)
    until(session, lambda: session.history.totals.ledger.processed > 3)
    session.change(session.settings.with_options({"param": "broken=1"}))
    session.wait()
    ledger = session.history.totals.ledger
    assert message in str(session.history.finished.error)
    assert (ledger.balanced, ledger.in_flight) == (True, 0)
    assert len(session.history.detail.commands) >= 8
    session.close()
    assert session.engine.process.poll() is not None


@pytest.mark.kernel_fault
def test_a_kernel_that_hangs_from_the_start(run, faulty):
    assert "endless loop in the kernel fault" in str(run(**faulty("hang"), param="broken=1").history.finished.error)


def test_a_killed_engine_leaves_its_records_aborted(start, until):
    session = start(workload="copy", host_time="20ms", rate=500)
    until(session, lambda: session.history.totals.ledger.in_flight > 3)
    session.engine.process.kill()
    session.wait()
    assert "The engine died" in str(session.history.finished.error)
    assert session.history.totals.ledger.balanced and session.summary()["records"]["aborted"] > 3


def test_a_suspended_engine_loses_what_was_produced_meanwhile_less_the_ring(start, until):
    session = start(workload="copy", rate=10, buffers=6, hang_timeout=1)
    history, engine = session.history, psutil.Process(session.engine.process.pid)
    until(session, lambda: history.totals.ledger.processed > 1)
    engine.suspend()
    time.sleep(2)
    engine.resume()
    until(
        session,
        lambda: history.totals.ledger.dropped and history.report.settled_ns > history.episodes.all[0].end_ns + 3e8,
    )
    ends_ns = history.detail.fills.rows["end"]
    stood_s = max(later - earlier for earlier, later in itertools.pairwise(ends_ns.tolist())) / 1e9
    assert history.totals.ledger.dropped == pytest.approx(stood_s * 10 - 6, abs=2)
    assert Activity.STALL in history.detail.activities or stood_s > 1.9


def test_an_engine_that_stays_silent_is_killed(settings, until):
    clock = itertools.count(step=0.0001)
    with closing(Session(settings(workload="copy", hang_timeout=3000), clock=lambda: next(clock))) as session:
        until(session, lambda: session.history.now_ns)
        psutil.Process(session.engine.process.pid).suspend()
        clock = itertools.count(next(clock), step=1)
        while session.running:
            session.pump(0.01 * (not session.engine.alive))
    assert "has not answered" in str(session.history.finished.error)


@linux_only("caps a running process's address space")
def test_an_allocation_that_fails_refuses_the_change(settings, until):
    with closing(
        Session(settings(workload="copy", record_size="1MiB", buffers=4, rate=5, on_overrun="wait"))
    ) as session:
        history = session.history
        until(session, lambda: history.totals.ledger.processed)
        engine = psutil.Process(session.engine.process.pid)
        engine.rlimit(psutil.RLIMIT_AS, (engine.memory_info().vms + (200 << 20), psutil.RLIM_INFINITY))
        session.change(session.settings.with_options({"buffers": "500", "memory": "pageable"}))
        until(session, lambda: history.log[-1].kind == "refused")
        assert "memory" in history.log[-1].text.lower()
        processed = history.totals.ledger.processed
        until(session, lambda: history.totals.ledger.processed > processed)
    assert history.totals.ledger.balanced


def test_a_jump_of_the_wall_clock_changes_nothing(settings, until, monkeypatch):
    with closing(Session(settings(workload="copy", engine="thread", buffers=1024, records=40))) as session:
        until(session, lambda: session.history.totals.ledger.processed)
        real_ns = time.time_ns
        monkeypatch.setattr(time, "time_ns", lambda: real_ns() - 3600 * 10**9)
        monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)
        session.wait()
    history = session.history
    assert (history.totals.ledger.processed, history.finished.ended) == (40, "records")
    assert history.detail.fills.rows["complete"].tolist() == [10**7 * (record + 1) for record in range(40)]
    assert any("can themselves cause overruns" in entry.text for entry in history.log)
