import json
import signal
import subprocess

import psutil
import pytest

from qmon.ipc.spawn import own_command
from tests.console import OWN_CONSOLE, press_ctrl_break, press_ctrl_c
from tests.systems import WINDOWS, linux_only

HIDES_DRIVERS = linux_only("Windows lists its OpenCL drivers in the registry, where a test cannot hide them")
ENDINGS = ("Ctrl-C", "Ctrl-Break", "kill") if WINDOWS else ("SIGINT", "SIGTERM", "kill")
PROMISED = {
    "records", "lost_upstream", "duration_s", "ended", "records_per_s", "bytes_per_s", "latency_s", "headroom",
    "overlap", "commands", "queues_used", "bottleneck", "advice",
}  # fmt: skip


def test_a_run_prints_its_summary_and_imports_no_qt(qmon):
    done = qmon("run", "--records", "20", "--buffers", "32", "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0 and done.json.keys() >= PROMISED
    assert (done.json["records"]["processed"], done.json["ended"], done.json["queues_used"]) == (20, "records", 2)
    assert "numpy" in done.stderr and "PySide6" not in done.stderr


def test_lost_data_gives_status_3_and_says_so_in_words(qmon):
    done = qmon("run", "--records", "20", "--buffers", "1", "--workload", "copy")
    assert done.returncode == 3
    assert "SIMULATED" in done.stdout and "Overrun" in done.stdout


def test_flags_win_over_the_settings_file(qmon, tmp_path):
    (tmp_path / "s.toml").write_text('queues = 5\nbuffers = 9\nrecords = 2\nworkload = "copy"')
    settings = qmon("run", "--config", "s.toml", "--queues", "1", "--json").json["settings"]
    assert (settings["queues"], settings["buffers"]) == (1, 9)


def test_a_settings_file_runs_no_command_unasked(qmon, tmp_path):
    (tmp_path / "s.toml").write_text('source = "cmd:mkdir ran"')
    done = qmon("run", "--config", "s.toml")
    assert (done.returncode, (tmp_path / "ran").exists()) == (2, False)
    assert "mkdir ran" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "env", "status", "message"),
    [
        ("--device nonesuch", {}, 1, "There is no device 'nonesuch'"),
        ("--device 77", {}, 1, "There is no device '77'"),
        ("--records 1", {"PYOPENCL_CTX": "nonesuch"}, 1, "PYOPENCL_CTX=nonesuch names no device"),
        pytest.param("--records 1", {"OCL_ICD_VENDORS": "/none.icd"}, 1, "No OpenCL driver", marks=HIDES_DRIVERS),
        ("--source absent.wav", {}, 2, "No such file"),
        ("--source kept.wav", {}, 2, "WAV file"),
        ("--record-size 1GiB --buffers 1024", {}, 2, "Lower"),
        ("--record-size 100", {}, 2, "shorter than one FFT"),
        ("--output kept.bin", {}, 2, "already exists"),
        ("--output kept.wav", {}, 2, "does not write WAV files"),
        ("--queues 0", {}, 2, "from 1 to 16"),
        ("--quues 2", {}, 2, "--queues"),
    ],
)
def test_bad_input_gets_one_sentence_and_still_an_object(qmon, tmp_path, arguments, env, status, message):
    kept = [tmp_path / "kept.wav", tmp_path / "kept.bin"]
    for file in kept:
        file.write_text("precious")
    done = qmon("run", *arguments.split(), "--json", env=env)
    assert (done.returncode, done.stderr.strip().splitlines()[-1]) == (status, done.json["error"])
    assert message in done.stderr and done.json.keys() >= PROMISED
    assert [file.read_text() for file in kept] == ["precious"] * 2


def test_devices_and_help(qmon):
    device = qmon("devices", "--json").json["devices"][0]
    assert device["name"] in qmon("devices").stdout
    assert (
        qmon("run", "--device", device["name"][2:8].upper(), "--records", "1", "--json").json["device"]
        == device["name"]
    )
    assert {"gui", "doctor", "compare", "tune", "open", "report", "export"} <= set(qmon("--help").stdout.split())


def test_redirected_output_keeps_every_character(qmon, tmp_path):
    (tmp_path / "试验 Ω.bin").write_bytes(bytes(65536))
    done = qmon("run", "--workload=copy", "--source=试验 Ω.bin")
    assert "试验 Ω.bin" in done.stdout and "试验 Ω.bin" in done.stderr


@pytest.mark.parametrize("command", ["run", "gui"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_ctrl_c_drains_and_no_ending_leaves_a_process(tmp_path, command, ending):
    arguments = own_command(command, "--workload", "copy", "--buffers", "1024", "--json", "--output", "out.bin")
    with subprocess.Popen(
        arguments, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, stdin=subprocess.DEVNULL, **OWN_CONSOLE
    ) as process:
        while not ((tmp_path / "out.bin").exists() and (tmp_path / "out.bin").stat().st_size):
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        if ending == "kill":
            process.kill()
        elif WINDOWS:
            (press_ctrl_c if ending == "Ctrl-C" else press_ctrl_break)(process.pid)
        else:
            for one in [psutil.Process(process.pid), *children]:
                one.send_signal(getattr(signal, ending))
        output, errors = process.communicate()  # the engine process holds these pipes too, until it exits
    assert children and b"Traceback" not in errors
    assert (tmp_path / "out.bin").stat().st_size % 65536 == 0
    if ending != "kill":
        summary = json.loads(output)
        assert (process.returncode, summary["ended"]) == (0, "stopped"), summary["error"]
        assert summary["records"]["produced"] * 65536 == (tmp_path / "out.bin").stat().st_size


def test_a_suspended_window_holds_up_no_record_and_misses_no_count(tmp_path):
    options = "--workload copy --record-size 64 --rate 2000 --records 4000 --buffers 1024 --on-overrun wait"
    arguments = own_command("gui", *options.split(), "--json", "--output", "out.bin", "--screenshot", "end.png")

    def wait_for_bytes(count):
        while not ((tmp_path / "out.bin").exists() and (tmp_path / "out.bin").stat().st_size >= count):
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.02)

    with subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL) as process:
        wait_for_bytes(0)
        (window := psutil.Process(process.pid)).suspend()
        try:
            wait_for_bytes(4000 * 64)
        finally:
            window.resume()
        summary = json.loads(process.communicate()[0])
    assert (summary["records"]["produced"], summary["records"]["processed"], summary["commands"]) == (4000, 4000, 8000)
