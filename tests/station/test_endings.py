"""Every way to end a station, each tried from one or two states. QMON_ALL_ENDINGS=1 tries all seven states."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import closing

import psutil
import pytest

from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.client.views.opening import open_trace
from qmon.ipc.spawn import own_command
from qmon.model.errors import BadInput
from qmon.station.link import local, protocol
from tests.console import OWN_CONSOLE, close_console
from tests.stations import answer_to, children, eventually, has_gone, set_options, summary_of
from tests.systems import WINDOWS, linux_only, posix_only, silent_pipe

RECORD_BYTES = 4096
STATES = ("starting", "running", "overrun", "silent", "changing", "draining", "ended")
WAYS = (
    "stop", "cut short", "window leaves", "station SIGINT", "station SIGTERM", "station SIGHUP", "station SIGKILL",
    "engine SIGINT", "engine SIGTERM", "engine SIGHUP", "engine SIGKILL",
)  # fmt: skip
NO_SIGNALS = posix_only("on Windows another process can only kill a detached station")
CASES = [
    pytest.param(way, state, marks=[NO_SIGNALS] if way.endswith(("INT", "TERM", "HUP")) else [])
    for at, way in enumerate(WAYS)
    for place, state in enumerate(STATES)
    if os.environ.get("QMON_ALL_ENDINGS") or place in ((at + 1) % len(STATES), 1 if "KILL" in way else None)
]


def reach(state, settings, folder):
    options = {"workload": "copy", "record_size": RECORD_BYTES, "buffers": 1 if state == "overrun" else 256}
    options |= {"output": folder / "out.bin", "record": folder / "run.qmon"}
    if state == "silent":
        options["source"] = silent_pipe(folder)
    if state == "draining":
        options |= {"host_time": "50ms", "buffers": 16}
    view = StationClient.launch_for(settings(**options))
    eventually(lambda: view.state, view)
    if state == "silent":
        eventually(lambda: view.history.report.silent_ns, view)
    elif state != "starting":
        eventually(lambda: view.history.totals.ledger.processed > 3, view)
    if state == "changing":
        view.ask(set_options(buffers=300, queues=3))
    if state in ("draining", "ended"):
        answer_to(view, protocol.StopRun())
    if state == "ended":
        eventually(lambda: not view.busy, view)
    return view


def end(way, view, station, engine):
    who, _, name = way.partition(" SIG")
    process = station if who == "station" else engine
    if name == "KILL":
        process.kill()
    elif name:
        process.send_signal(getattr(signal, f"SIG{name}"))
    if way in ("engine SIGKILL", "station SIGKILL"):
        eventually(lambda: not view.busy, view)
    elif way == "cut short":
        view.ask(protocol.StopRun(drains=False))
    elif way == "window leaves":
        view.close()
        if not view.state.live:
            return
        with closing(StationClient.connect(view.address)) as caller:
            assert eventually(lambda: (state := caller.await_state()).windows == 0 and state).running
            caller.call(protocol.EndStation())
        return
    if who != "station":  # a terminal's signals leave the engine running, and none ends the station with it
        view.ask(protocol.EndStation())
    eventually(lambda: view.ended, view)


@pytest.mark.parametrize(("way", "state"), CASES)
def test_the_ledger_balances_the_reason_is_true_and_nothing_is_left(settings, tmp_path, way, state):
    with closing(reach(state, settings, tmp_path)) as view:
        station = psutil.Process(view.state.pid)
        eventually(lambda: len(children(station)) == 1, view)  # a console's host is recognised only once it has started
        (engine,) = children(station)
        end(way, view, station, engine)
    eventually(lambda: has_gone(station) and has_gone(engine))
    assert local.names() == []
    violent = way in ("cut short", "engine SIGKILL", "station SIGKILL") and state != "ended"
    if way != "window leaves":
        summary = view.summary()
        reason = {"cut short": "cut short", "engine SIGKILL": "Another program ended it"}.get(way, "station died")
        if summary["error"]:
            assert violent and reason in summary["error"]
        else:  # a drain may win the race
            assert summary["ended"] == "stopped" and (not violent or state == "draining" or way == "cut short")
        assert view.history.totals.ledger.balanced and not view.history.totals.ledger.in_flight
    if violent and (state == "starting" or way == "station SIGKILL"):
        written = (tmp_path / "out.bin").stat().st_size if (tmp_path / "out.bin").exists() else 0
        assert written % RECORD_BYTES == 0 and written >= view.history.totals.ledger.processed * RECORD_BYTES
        return
    with closing(open_trace(tmp_path / "run.qmon")) as recording:
        totals, finished = recording.history.totals, recording.history.finished
    assert totals.ledger.balanced and not totals.ledger.in_flight
    assert finished.ended == ("stopped" if way == "window leaves" else view.history.finished.ended)
    written = (tmp_path / "out.bin").stat().st_size // RECORD_BYTES
    if finished.error:
        assert written + totals.unwritten >= totals.ledger.processed
    else:
        assert (written, totals.unwritten, totals.ledger.aborted) == (totals.ledger.processed, 0, 0)


def started(*arguments, **options):
    command = own_command(*arguments, "--name=bench", "--workload=copy", "--buffers=512", "--record-size=4096")
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, **options)


def look():
    with closing(StationClient.connect(Address("bench"), "summary")) as caller:
        return caller.await_state(), caller.summary()


def test_a_run_survives_closed_streams_and_a_hang_up_ends_it_cleanly(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with started("run", "--json", "--rate=20", stdout=subprocess.PIPE, stderr=writer, **OWN_CONSOLE) as process:
        os.close(writer)
        eventually(lambda: local.names() and look()[1]["duration_s"] > 1.2)  # it has written its progress by then
        if WINDOWS:
            close_console(process.pid)
        else:
            for one in (process, *psutil.Process(process.pid).children(), process):
                one.send_signal(signal.SIGHUP)
        summary = json.loads(process.communicate()[0])
    assert (process.returncode, summary["ended"], summary["error"]) == (0, "stopped", None)


@linux_only("ends an X server")
@pytest.mark.skipif(not shutil.which("Xvfb"), reason="needs Xvfb")
def test_a_live_acquisition_outlives_its_display(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    quiet = {"stderr": subprocess.DEVNULL}
    with subprocess.Popen(["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE, **quiet) as display:
        try:
            screen = {"DISPLAY": f":{int(display.stdout.readline())}", "QT_QPA_PLATFORM": "xcb"}
            files = ("--source=pipe", "--output=out.bin")
            window = started("gui", *files, cwd=tmp_path, env=os.environ | screen, **quiet)
            eventually(lambda: window.poll() is not None or (local.names() and look()[0].shown))
            # While the window is being built, Xlib ends the process. Once it is up, Qt only leaves its loop.
            shown_s = look()[1]["duration_s"]
            eventually(lambda: look()[1]["duration_s"] > shown_s + 1)
        finally:
            display.terminate()
    window.wait()
    station = psutil.Process(look()[0].pid)
    with (
        (tmp_path / "pipe").open("wb", buffering=0) as pipe,
        closing(StationClient.connect(Address("bench"), "summary")) as caller,
    ):
        pipe.write(bytes(5 * RECORD_BYTES))
        eventually(lambda: summary_of(caller)["records"]["processed"] == 5)
        caller.call(protocol.EndStation())
        assert summary_of(caller)["ended"] == "stopped"
    eventually(lambda: has_gone(station))
    assert (tmp_path / "out.bin").stat().st_size == 5 * RECORD_BYTES


@posix_only("limits the size of a process's files")
def test_a_failed_recording_gives_status_1_with_a_window_too(qmon, tmp_path):
    def limit():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    qmon("run", "--workload=copy", "--records=1")  # fills the driver's cache
    options = ("--workload=copy", "--record-size=64", "--rate=max", "--duration=2", "--record=a.qmon", "--json")
    done = qmon("gui", *options, "--screenshot=s.pdf", preexec_fn=limit)
    assert done.returncode == 1 and "recording has stopped" in done.stderr and done.json["records"]["processed"]


def test_a_failure_that_no_window_saw_is_left_in_a_log(settings):
    with closing(StationClient.launch_for(settings(name="lonely", workload="copy"))) as view:
        eventually(lambda: view.history.setup, view)
        answer_to(view, protocol.KeepRunning())
        station = psutil.Process(view.state.pid)
    with closing(StationClient.connect(view.address)) as caller:
        eventually(lambda: caller.await_state().windows == 0)
    children(station)[0].kill()
    eventually(lambda: has_gone(station))
    with pytest.raises(BadInput, match="left a log in"):
        local.connect("lonely")
    assert "The engine died" in local.log_path("lonely").read_text()
