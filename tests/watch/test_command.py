"""`qmon watch` and `qmon compare BEFORE AFTER` as they are typed."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from qmon.station.engine.spawn import own_command


def started(*arguments):
    command = own_command("watch", "--no-window", *map(str, arguments))
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, start_new_session=True)


def test_streams_and_status_pass_through_and_two_recordings_compare(program, tmp_path):
    script = f"cat; echo problem >&2; {program} plain; exit 7"
    running = started(
        "--record", path := tmp_path / "a.qmon", "--period", "1s", "--buffers", 4, "--", "sh", "-c", script
    )
    output, errors = running.communicate("input")
    assert (running.returncode, output) == (7, "input")
    assert errors.startswith("problem\n") and "Headroom" in errors
    comparison = json.loads(subprocess.check_output(own_command("compare", str(path), str(path), "--json")))
    assert (comparison["ratio"], comparison["basis"]) == (1, "records_per_s")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_qmon_leaves_the_program_running_and_a_request_to_end_reaches_it(program, watch, number):
    running = started("--", program, "flood")
    assert running.stdout.readline() == "ready\n"
    running.send_signal(number)
    status = running.wait()
    output, _ = running.communicate()
    assert (status, output) == ((-number, "done\n") if number == signal.SIGKILL else (128 + number, ""))
    watch("true")  # clears up after the killed one
    assert not list(Path("/dev/shm").glob(f"qmon-watch-{running.pid}-*"))


def test_a_missing_program_harms_no_recording(tmp_path):
    (path := tmp_path / "a.qmon").write_text("mine")
    running = started("--record", path, "--force", "--", "no-such-program")
    assert "Cannot run no-such-program" in running.communicate()[1]
    assert (running.returncode, path.read_text()) == (127, "mine")
