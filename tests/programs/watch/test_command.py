"""`qmon watch` and `qmon compare BEFORE AFTER` as they are typed."""

import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from qmon.ipc.spawn import own_command
from qmon.programs.watch.watcher import CannotStart
from tests.console import OWN_CONSOLE, press_ctrl_c
from tests.systems import WINDOWS, WINE


def started(*arguments):
    command = own_command("watch", "--no-window", *map(str, arguments))
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, start_new_session=True, **OWN_CONSOLE
    )


def test_streams_and_status_pass_through_and_two_recordings_compare(program, tmp_path):
    script = f"""
import subprocess, sys
print(sys.stdin.read(), end="", flush=True)
print("problem", file=sys.stderr, flush=True)
subprocess.run([{program!r}, "plain"])
sys.exit(7)
"""
    running = started(
        "--record", path := tmp_path / "a.qmon", "--period", "1s", "--buffers", 4, "--", sys.executable, "-c", script
    )
    output, errors = running.communicate("input")
    assert (running.returncode, output) == (7, "input")
    assert errors.startswith("problem\n") and "Headroom" in errors
    comparison = json.loads(subprocess.check_output(own_command("compare", str(path), str(path), "--json")))
    assert (comparison["ratio"], comparison["basis"]) == (1, "records_per_s")


def test_a_crash_passes_through_as_a_shell_would_report_it(program):
    running = started("--", program, "killed")
    running.communicate()
    assert running.returncode == (0xC0000005 if WINDOWS else 128 + signal.SIGKILL)


def test_a_killed_qmon_leaves_the_program_running(program, watch):
    running = started("--", program, "flood")
    assert running.stdout.readline() == "ready\n"
    running.kill()
    running.wait()
    assert running.communicate()[0] == "done\n"
    watch(sys.executable, "-c", "")  # cleans up after the killed one
    for parent in ("/dev/shm", tempfile.gettempdir()):
        assert not list(Path(parent).glob(f"qmon-watch-{running.pid}-*"))


def test_a_request_to_end_reaches_the_program_and_the_summary_still_comes(program):
    # The program may end before the layer has reported a command, and only the JSON summary is printed then.
    running = started("--json", "--", program, "flood")
    assert running.stdout.readline() == "ready\n"
    press_ctrl_c(running.pid) if WINDOWS else running.terminate()
    status = running.wait()
    summary = json.loads(running.communicate()[0])
    interrupted = 0 if WINE else 0xC000013A  # the status with which the system ends the program
    assert status == (interrupted if WINDOWS else 128 + signal.SIGTERM)
    assert ("exited with status" if WINDOWS else "signal 15") in summary["ended"]


def test_a_missing_program_harms_no_recording(tmp_path):
    (path := tmp_path / "a.qmon").write_text("mine")
    running = started("--record", path, "--force", "--", "no-such-program")
    assert "Cannot run no-such-program" in running.communicate()[1]
    assert (running.returncode, path.read_text()) == (127, "mine")


@pytest.mark.skipif(WINDOWS, reason="Windows looks for a program in the current folder")
@pytest.mark.parametrize(
    ("typed", "cure"),
    [
        ("acquire", "write ./acquire."),
        ("train.py", "`qmon watch -- python train.py`"),
        ("./train.py", "`qmon watch -- python ./train.py`"),
        ("sh train.sh", "Leave out the quotes"),
        ("aquire", "Check the command"),
    ],
)
def test_a_mistyped_command_gets_its_cure(watch, tmp_path, monkeypatch, typed, cure):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "acquire").touch(0o755)
    (tmp_path / "train.py").touch()
    with pytest.raises(CannotStart) as refusal:
        watch(typed)
    assert cure in str(refusal.value)


@pytest.mark.skipif(WINDOWS, reason="Windows has no SIGTERM")
def test_a_request_to_end_after_the_program_closes_the_window_and_keeps_the_status(tmp_path, monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = own_command("watch", "--", sys.executable, "-c", "raise SystemExit(7)")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
        assert any("Close the window" in line for line in running.stderr)
        (window,) = psutil.Process(running.pid).children()
        running.terminate()
        status = running.wait()
        if is_left := window.is_running():
            window.kill()
    assert (status, is_left, list(tmp_path.glob("*/watched.qmon"))) == (7, False, [])
