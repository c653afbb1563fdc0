import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from qmon.analysis.history.episodes import Episode
from qmon.analysis.history.history import History
from qmon.ipc.spawn import HELPER_FLAG, own_command
from qmon.model.messages import Report
from qmon.station.machine import samples, witness
from qmon.station.machine.evidence import evidence
from qmon.station.machine.nvidia import GpuReading, Nvidia
from qmon.station.machine.samples import Busiest, Sample, Sampler, opens_a_window
from tests.stations import eventually
from tests.systems import WINDOWS, posix_only, wine_limit

HOG = "import time\nend = time.time() + 30\nwhile time.time() < end: pass"
FLOOD = """
import os, time
with open("flood", "wb", buffering=0) as file:
    for _ in range(300):
        file.seek(0)
        file.write(bytes(16 << 20))
        os.fsync(file.fileno())
        time.sleep(0.1)
"""
NVML = """
#include <string.h>
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long long *handle) { *handle = (1LL << 40) + index; return 0; }
int nvmlDeviceGetName(long long handle, char *name, unsigned size) {
    strcpy(name, handle == (1LL << 40) + 1 ? "NVIDIA H100" : "NVIDIA T4");
    return 0;
}
int nvmlDeviceGetClockInfo(long long handle, int clock, unsigned *mhz) { *mhz = 900; return clock != 1; }
int nvmlDeviceGetMaxClockInfo(long long handle, int clock, unsigned *mhz) { *mhz = 1980; return clock != 1; }
int nvmlDeviceGetCurrentClocksThrottleReasons(long long handle, unsigned long long *bits) { *bits = 0x21; return 0; }
"""


@wine_limit("another process's name and I/O counters cannot be read")
@pytest.mark.parametrize(
    ("program", "words"),
    [pytest.param(HOG, "of a core", id="cpu"), pytest.param(FLOOD, "used the disk", id="disk")],
)
def test_a_planted_culprit_is_named(serve, tmp_path, monkeypatch, program, words):
    if program is FLOOD and not (WINDOWS or Path("/proc/self/io").exists()):
        pytest.skip("this kernel does not count a process's bytes")
    python = Path(sys._base_executable).resolve()
    if not WINDOWS:  # where a link needs a special right
        (tmp_path / "culprit").symlink_to(python)
        python = tmp_path / "culprit"
    with subprocess.Popen([python, "-S", "-c", program], cwd=tmp_path) as culprit:
        # Whatever else runs on this machine must not outdo it.
        monkeypatch.setattr(samples.psutil, "pids", lambda: [1, culprit.pid])
        monkeypatch.setattr(witness, "may_explain", lambda kind, cause: True)
        try:
            history = serve(buffers=1).session.history
            said = eventually(lambda: [one.text for one in history.log.copy() if words in one.text])
        finally:
            culprit.kill()
    assert f"{python.name} (process {culprit.pid})" in said[0] and "evidence, not proof" in said[0]


def test_a_calm_machine_gives_no_evidence_and_a_troubled_one_its_strongest():
    calm = Sample(0, 1, 16, 0.1, 0.5, Busiest("editor", 7, 0.05), Busiest("log", 8, 1e5), 0.001, 0, 0.01, 0)
    assert evidence([calm]) == {}
    swapping = [Sample(0, 1, swapped_per_s=per_s, core_wait_share=0.4) for per_s in (2e6, 5e7, 3e6)]
    assert list(evidence(swapping).values()) == [
        "the engine waited for a core 40% of the time",
        "the system swapped 50 MB/s",
    ]
    fast, slow = (Sample(0, 1, gpus=(GpuReading(0, mhz, 1980, ()),)) for mhz in (1980, 600))
    assert evidence([slow], slow) == {} and evidence([slow], fast) == {"gpu 0": "GPU 0 ran at 600 of 1980 MHz"}


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc to build a stand-in for NVIDIA's library")
def test_a_throttled_gpu_is_named(tmp_path):
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "nvml.so"], input=NVML.encode(), check=True)
    sample = Sample(0, 1, gpus=Nvidia("NVIDIA H100", str(tmp_path / "nvml.so")).read())
    assert evidence([sample]) == {"gpu 1": "GPU 1 ran at 900 of 1980 MHz, throttled by its temperature"}


BUSY = Sample(0, 60, cpu=Busiest("hog", 7, 1), disk=Busiest("backup", 8, 1e8))


def suspects(history):
    said = []
    watching = witness.Witness(history, said.append, None)
    watching.samples.append(replace(BUSY, end_s=time.time() + 60))
    watching.update()
    return [name for name in ("hog", "backup") if any(name in notice.text for notice in said)]


@pytest.mark.parametrize(
    ("cause", "now_s", "named"),
    [
        ("brief stall", 2, ["hog", "backup"]),
        ("output too slow", 2, ["backup"]),
        ("upload too slow", 2, []),
        ("host too slow", 2, []),
        ("", 2, []),
        ("", 10, ["hog", "backup"]),
    ],
)
def test_suspects_are_named_only_where_the_cause_is_open(cause, now_s, named):
    history = History()
    history.wall_time_s = 0.0
    history.report = Report(time_ns=now_s * 10**9)
    history.episodes.all.append(Episode(10**9, 10**9, 1, 0, 0, cause=cause))
    assert suspects(history) == named


def test_a_ring_of_one_buffer_has_no_suspects(run):
    history = run(workload="copy", record_size=64, buffers=1, rate=100, records=40).history
    assert history.episodes.all and suspects(history) == []


def test_an_attached_window_is_never_named(serve, attach, monkeypatch):
    station, view = serve(), attach()
    eventually(lambda: station.window_pids == {os.getpid()}, view)
    readings = iter([{}, {os.getpid(): samples.Work("window", 9, 9), 1: samples.Work("other", 1, 1)}])
    with monkeypatch.context() as patch:
        work_done = samples._work_done
        patch.setattr(samples, "_work_done", lambda own: next(readings) if 0 in own else work_done(own))
        sample = Sampler(0).sample(station.window_pids)
    assert (sample.cpu.name, sample.disk.name) == ("other", "other")


def test_a_window_that_is_still_starting_is_known_by_its_command():
    windows = [
        ["/bin/qmon"],
        ["python", "/bin/qmon", "--rate", "5"],
        ["python", "-m", "qmon", "attach", "a"],
        own_command("gui"),
    ]
    others = [
        [],
        ["qmon", "run"],
        own_command(HELPER_FLAG, "3"),
        ["backup", "qmon.tar", "open"],
        ["rsync", "/home/qmon"],
    ]
    assert all(map(opens_a_window, windows)) and not any(map(opens_a_window, others))


@posix_only("suspends a process with a signal")
def test_a_suspended_engine_clears_the_busy_programs():
    with subprocess.Popen(["sleep", "60"]) as engine:
        try:
            sampler = Sampler(engine.pid)
            assert not sampler.sample().is_engine_suspended
            psutil.Process(engine.pid).suspend()
            eventually(lambda: list(evidence([BUSY, sampler.sample()])) == ["suspended"])
        finally:
            engine.kill()
