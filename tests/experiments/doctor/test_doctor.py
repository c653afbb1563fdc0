"""The doctor on the real device. A busy machine may make a verdict inconclusive, but never wrong."""

import time

import pytest

from qmon.engine.opencl.devices import Device
from qmon.engine.probes.bench import MS, Bench
from qmon.experiments.doctor.doctor import run_doctor
from qmon.experiments.job import Cancelled, Job

OVERLAPS = ("copy_compute_overlap", "duplex", "concurrent_kernels", "out_of_order")


def examine_pocl(qmon, threads, *arguments):
    done = qmon("doctor", "--device", "portable", "--json", *arguments, env={"POCL_MAX_PTHREAD_COUNT": str(threads)})
    if "There is no device" in done.stderr:
        pytest.skip("PoCL is absent")
    assert done.returncode == 0, done.stderr
    return done.json["checks"]


def test_two_threads_overlap_and_the_report_is_saved(qmon, tmp_path):
    (report := tmp_path / "report.html").write_text("old")
    checks = examine_pocl(qmon, 2, "--html", report, "--force")
    for key in ("copy_compute_overlap", "concurrent_kernels", "out_of_order", "gate_passing", "nonblocking_enqueue"):
        assert checks[key]["verdict"] in ("yes", "inconclusive"), checks[key]
    timelines = [check["evidence"]["bars"] for check in checks.values() if check["verdict"] != "not measured"]
    assert all(timelines), "a probe failed"
    assert all(0 <= bar["start_ns"] <= bar["end_ns"] for bars in timelines for bar in bars)
    assert report.read_text(encoding="utf-8").count("<svg") == len(timelines)


def test_one_thread_overlaps_nothing(qmon):
    checks = examine_pocl(qmon, 1)
    assert {checks[key]["verdict"] for key in OVERLAPS} <= {"no", "inconclusive"}
    assert checks["shared_queues"]["verdict"] != "no"


def test_a_call_that_blocks_on_a_gate_does_not_deadlock():
    bench = Bench(Device(None))
    with bench.gate(5 * MS) as gate:
        bench.copy("upload", 0, nbytes=4096, gate=gate).wait()
        known_ns = time.perf_counter_ns()
    wait, upload = bench.trial()
    assert (wait.kind, upload.kind) == ("wait", "upload")
    assert wait.end_ns <= known_ns


def test_cancelling_ends_the_engine():
    steps = []
    with pytest.raises(Cancelled):
        run_doctor(None, Job(lambda share, text: steps.append(text), lambda: "Warming up" in steps))
    assert steps[-1] == "Warming up"


def test_bad_input_is_refused_and_harms_nothing(qmon, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    done = qmon("doctor", "--html", "report.html")
    assert (done.returncode, "--force" in done.stderr, (tmp_path / "report.html").read_text()) == (2, True, "mine")
    (tmp_path / "lab.toml").write_text('device = "no such card"')
    done = qmon("doctor", "--config", "lab.toml", "--json")
    assert (done.returncode, "no such card" in done.json["error"]) == (2, True)
