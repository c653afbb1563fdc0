import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from qmon import __version__
from qmon.model import diagnostic_log
from qmon.model.crash_log import unexpected
from qmon.model.endings import Ending
from qmon.model.messages import Finished, Notice, Report, Totals
from qmon.station.run_log import RunLog
from tests.systems import posix_only


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setenv("QMON_LOG", str(tmp_path / "logs" / "qmon.log"))
    monkeypatch.setattr(diagnostic_log, "_secrets", {})
    return diagnostic_log.path()


def raised(error):
    try:
        raise error
    except Exception as caught:
        return caught


def test_a_run_leaves_its_versions_device_and_ending_but_no_secret(qmon, log):
    options = ("--workload", "copy", "--records", "3", "--on-alarm", "exit 0 # hunter2-token", "--json")
    device = qmon("run", *options).json["device"]
    done = qmon("log")
    for wanted in (f"qmon {__version__}", "numpy ", "workload=copy", device, "The run ended: records", "processed=3"):
        assert wanted in done.stdout
    assert "hunter2" not in done.stdout and str(log) in done.stderr


def test_an_unexpected_error_names_the_log_with_its_traceback(log):
    assert str(log) in str(unexpected("It", raised(ValueError("no \udcff"))))
    assert "in raised\n" in log.read_text() and "ValueError: no \\udcff" in log.read_text()


@pytest.mark.parametrize(
    "options",
    [
        {"on_alarm": "curl -H 'Token: hunter2-token' \"$QMON_EVENT\""},
        {"source": "cmd:fetch --password=hunter2-token -"},
        {"source": "cmd:TOKEN=hunter2-token fetch -"},
        {"source": "cmd:fetch\thunter2-token"},
        {"source": "py:card:Card", "source_options": "api_key=hunter2-token"},
    ],
)
def test_a_secret_is_left_out_wherever_it_is_quoted(settings, log, monkeypatch, options):
    monkeypatch.setattr(diagnostic_log, "write_soon", diagnostic_log.write)
    RunLog(settings(**options)).see(Notice("The server refused hunter2-token."))
    unexpected("It", raised(ValueError(options)))
    assert "The server refused" in log.read_text() and "hunter2" not in log.read_text()


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({"source": "cmd:fetch -"}, "cmd:fetch (not shown)"),
        ({"source": 'cmd:"my fetch" 1'}, 'cmd:"my fetch" (not shown)'),
        ({"source": "py:card:Card", "source_options": "key=1"}, "key=(not shown)"),
    ],
)
def test_a_short_secret_does_not_garble_the_log(settings, log, monkeypatch, options, shown):
    monkeypatch.setattr(diagnostic_log, "write_soon", diagnostic_log.write)
    RunLog(settings(**options)).see(Notice("Saved 1 record to night-0001.h5."))
    assert shown in log.read_text() and "Saved 1 record to night-0001.h5." in log.read_text()


def test_the_ending_has_every_kind_of_loss(settings, monkeypatch):
    monkeypatch.setattr(diagnostic_log, "write_soon", (entries := []).append)
    run_log = RunLog(settings())
    run_log.see(Report(totals=Totals(lost_upstream=16, held_ns=7 * 10**9, losses={"host_stage": 2})))
    run_log.see(Finished(Ending.STOPPED))
    assert entries[-1].endswith("Losses: upstream=16, host_stage=2\nThe source was held for 7 s.")


def test_a_run_with_endless_notices_leaves_room_for_others(settings, log, monkeypatch):
    monkeypatch.setattr(diagnostic_log, "write_soon", (entries := []).append)
    run_log = RunLog(settings())
    for _ in range(1000):
        run_log.see(Notice("Again."))
    assert len(entries) == 202 and "left out" in entries[-1]


def test_it_stays_small_and_keeps_the_latest_entries_of_all_writers(log, monkeypatch):
    monkeypatch.setattr(diagnostic_log, "MAX_FILE_BYTES", 50_000)
    monkeypatch.setattr(diagnostic_log, "_PATIENCE_S", 60)
    for _ in range(8):
        diagnostic_log.write("x" * 100_000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(diagnostic_log.write, (f"entry {number}. {'y' * 2000}" for number in range(20))))
    assert sum(file.stat().st_size for file in log.parent.iterdir()) <= 100_000
    report = diagnostic_log.report()
    assert all(f"entry {number}." in report for number in range(20))


def test_a_log_that_cannot_be_written_leaves_the_traceback_on_standard_error(log, capsys):
    log.parent.touch()
    assert "standard error" in str(unexpected("It", raised(ValueError("no"))))
    assert "ValueError: no" in capsys.readouterr().err


@posix_only("on Windows, the station logs only a crash's exit status")
def test_uncaught_exceptions_and_crashes_are_logged(log):
    code = """
import os, resource, signal, threading
from qmon.model.crash_log import log_uncaught
log_uncaught("The engine")
for _ in range(3):
    (thread := threading.Thread(target=lambda: 1 / 0)).start()
    thread.join()
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
os.kill(os.getpid(), signal.SIGSEGV)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stderr.count("ZeroDivisionError"), log.read_text().count("ZeroDivisionError")) == (3, 1)
    assert "Segmentation fault" in log.read_text() and done.returncode == -11
