"""The doctor on the real device. A busy machine may make a verdict inconclusive, but never wrong."""

import time

import pytest

from qmon.engine.opencl.devices import Device
from qmon.engine.probes import examine
from qmon.engine.probes.bench import MS, Bench
from qmon.experiments.doctor import doctor
from qmon.experiments.doctor import measure as measuring
from qmon.experiments.doctor.checks import NEEDED
from qmon.experiments.doctor.doctor import run_doctor
from qmon.experiments.doctor.measure import measure
from qmon.experiments.job import Cancelled, Job
from qmon.model.doctor import measurements as m
from qmon.model.errors import Failure
from qmon.model.settings import Settings
from qmon.station.engines import start_engine
from tests.engine.stand_ins import constant_timestamps, count_ticks

OVERLAPS = ("copy_compute_overlap", "duplex", "concurrent_kernels", "out_of_order")


def examine_pocl(monkeypatch, wanted, job=None, **options):
    """The whole doctor on PoCL, but with only the wanted probes, and with a trial run that is refused at once."""
    skipped = {kind: m.ProbeFailed(kind, "Skipped.") for kind in NEEDED - wanted}
    monkeypatch.setattr(doctor, "measure", lambda *arguments: skipped | measure(*arguments, skipped))
    try:
        return run_doctor(Settings(device="portable", source="missing.bin", **options), job or Job())
    except Failure as error:
        assert "There is no device" in str(error)
        pytest.skip("PoCL is absent")


def test_two_threads_overlap_and_the_report_is_saved(qmon, tmp_path):
    (report := tmp_path / "report.html").write_text("old")
    (tmp_path / "lab.toml").write_text('source = "cmd:touch ran"\nsample-rate = 327680\nworkload = "copy"')
    options = ("--device", "cpu", "--config", "lab.toml", "--json", "--html", report, "--force")
    done = qmon("doctor", *options, env={"POCL_MAX_PTHREAD_COUNT": "2"})
    if "There is no device" in done.stderr:
        pytest.skip("there is no CPU device")
    assert done.returncode == 0, done.stderr
    result = done.json
    checks, pipeline = result["checks"], result["pipeline"]
    assert pipeline["upload"]["figure"].startswith("655 kB/s needed, ") and not (tmp_path / "ran").exists()
    assert pipeline["launch"]["figure"].endswith("of the 100 ms period") and "10 records/s" in result["summary"]
    for key in ("copy_compute_overlap", "concurrent_kernels", "out_of_order", "gate_passing", "nonblocking_enqueue"):
        assert checks[key]["verdict"] in ("yes", "inconclusive"), checks[key]
    timelines = [check["evidence"]["bars"] for check in checks.values() if check["verdict"] != "not measured"]
    assert timelines.count([]) == 1 and checks["timestamps"]["verdict"] == "yes", "a probe failed"
    assert all(0 <= bar["start_ns"] <= bar["end_ns"] for bars in timelines for bar in bars)
    assert report.read_text(encoding="utf-8").count("<svg") == sum(
        bool(check["evidence"]["bars"]) for check in (*checks.values(), *pipeline.values())
    )


def test_one_thread_overlaps_nothing(monkeypatch):
    monkeypatch.setenv("POCL_MAX_PTHREAD_COUNT", "1")
    result = examine_pocl(monkeypatch, {m.Overlaps, m.OutOfOrder, m.Queues}).as_json()
    checks = result["checks"]
    assert "missing.bin" in result["pipeline"]["trial"]["answer"]
    assert all(checks[key]["evidence"]["bars"] for key in (*OVERLAPS, "shared_queues")), "a probe failed"
    assert {checks[key]["verdict"] for key in OVERLAPS} <= {"no", "inconclusive"}
    assert checks["shared_queues"]["verdict"] != "no"


def test_a_hung_probe_names_the_driver_and_the_next_probe_still_runs(monkeypatch):
    """PoCL's basic device deadlocks on a user event."""
    monkeypatch.setenv("POCL_DEVICES", "basic")
    steps = set()
    job = Job(lambda share, text: steps.add(text))
    examination = examine_pocl(monkeypatch, {m.Timestamps, m.GatePassing, m.GatedCalls}, job, hang_timeout=1)
    checks = {check.key: check for check in examination.checks}
    if (hung := checks["gate_passing"]).bars:
        pytest.skip("this version of PoCL does not hang")
    assert hung.rating == "problem" and "Portable Computing Language" in hung.answer and "1 s" in hung.answer
    assert "Upload that waits for a user event" in steps and checks["timestamps"].verdict == "yes"
    assert "The driver (Portable Computing Language" in examination.summary


def test_a_crash_costs_only_the_running_probe(monkeypatch):
    engines = []
    monkeypatch.setattr(measuring, "start_engine", lambda: engines.append(start_engine()) or engines[-1])

    def progress(share, text):
        if text == "Host stalls":
            engines[0].process.kill()

    found = measure(None, Job(progress), 60, NEEDED - {m.HostStalls, m.Timer})
    assert "crashed" in found[m.HostStalls].reason and "indexing" not in found[m.HostStalls].reason
    assert isinstance(found[m.Timer], m.Timer)


def probe(*wanted):
    """In this process, where the stand-ins for drivers apply."""
    sent = []
    examine(Device(None), sent.append, tuple(kind.__name__ for kind in NEEDED.difference(wanted)))
    return {getattr(one, "wanted", type(one)): one for one in sent if not isinstance(one, m.Probing)}


def test_probes_scale_timestamps_that_count_ticks(monkeypatch):
    count_ticks(monkeypatch)
    bench = Bench(Device(None))
    bench.calibrate()
    bench.kernel(0, 20 * MS)
    (kernel,) = bench.trial()
    assert bench.timestamps.tick_ns == pytest.approx(125 / 3, rel=0.01)
    assert kernel.called_ns - 5 * MS < kernel.start_ns < kernel.end_ns < time.perf_counter_ns() + 5 * MS


def test_probes_that_need_timestamps_do_not_run_on_constant_ones(monkeypatch):
    constant_timestamps(monkeypatch)
    found = probe(m.Timestamps, m.Overlaps, m.Launches)
    assert "do not advance" in found[m.Timestamps].fault
    assert isinstance(found[m.Overlaps], m.ProbeFailed) and isinstance(found[m.Launches], m.Launches)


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
        run_doctor(Settings(), Job(lambda share, text: steps.append(text), lambda: "Warming up" in steps))
    assert steps[-1] == "Warming up"


def test_bad_input_is_refused_and_harms_nothing(qmon, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    done = qmon("doctor", "--html", "report.html")
    assert (done.returncode, "--force" in done.stderr, (tmp_path / "report.html").read_text()) == (2, True, "mine")
    (tmp_path / "lab.toml").write_text('device = "no such card"')
    done = qmon("doctor", "--config", "lab.toml", "--json")
    assert (done.returncode, "no such card" in done.json["error"]) == (1, True)  # it may be switched off
