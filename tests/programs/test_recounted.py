"""The figures of recordings that are sampled, or whose main loop is interrupted, agree with each other."""

from contextlib import closing

import numpy as np
import pytest

from qmon.analysis.program_rates import program_words
from qmon.client.views.opening import open_trace
from qmon.model.errors import BadInput
from qmon.model.messages import ExternalTraceInfo, Report
from qmon.model.program.info import Program, StageTraits
from qmon.model.trace import COMMAND, NEVER, NONE, Stage
from qmon.programs.writer import ProgramWriter
from qmon.storage.recording.writer import RecordingWriter

STAGES = tuple(Stage(name, "kernel") for name in "abc")


def record(path, stages, calls_ns, lengths_ns, timed):
    rows = np.full(len(stages), NONE, COMMAND)
    rows["stage"] = stages
    rows["queue"] = 0
    rows["call_start"] = calls_ns
    rows["call_end"] = calls_ns + np.diff(calls_ns, append=calls_ns[-1] + 1000).clip(0, 30_000) - 100
    rows["start"] = calls_ns + 500
    rows["end"] = rows["start"] + lengths_ns
    end_ns = int(rows["end"].max())
    rows["start"][timed:] = rows["end"][timed:] = NONE
    info = ExternalTraceInfo("test", STAGES, ("Queue 0",), program=Program((StageTraits(),) * 3, missed=0))
    writer = ProgramWriter(RecordingWriter(path, 1 << 30), info, patient=False)
    if timed < len(rows):
        writer.reports.add_gap(int(calls_ns[timed]), end_ns)
    writer.add(Report(commands=rows), end_ns, NEVER)
    writer.finish("done")
    return path


def summary(path, cycle=None):
    with closing(open_trace(path, cycle=cycle)) as view:
        return view.summary()


@pytest.fixture
def sampled(tmp_path):
    """5,000 frames of a and b, and then one c. The first 300 frames are timed, which makes them three times as slow."""
    stages = np.array([0, 1] * 5000 + [2])
    calls_ns = np.cumsum(np.where(np.arange(len(stages)) < 600, 30_000, 10_000))
    return record(tmp_path / "a.qmon", stages, calls_ns, np.where(stages == 0, 6000, 2000), 600)


def test_busy_time_and_advice_agree_with_top(sampled):
    found = summary(sampled)
    busy = sum(row["total_s"] for row in found["top"]) / found["duration_s"]
    assert found["device_busy"] == pytest.approx(busy, abs=0.005)
    assert f"runs for 4 µs on average. The device is busy {busy:.0%}" in found["advice"][0]["evidence"]


@pytest.mark.parametrize("cycle", "ab")
def test_a_chosen_cycle_counts_the_commands_that_were_not_timed(sampled, cycle):
    found = summary(sampled, cycle)
    (loop,) = found["loops"]
    assert (found["records"]["processed"], loop["records"], loop["name"]) == (5000, 5000, cycle)
    assert loop["share"] == pytest.approx(1, abs=0.01)
    is_exact = found["records_per_s"] == summary(sampled)["records_per_s"]
    assert is_exact == (cycle == "a") == ("rates are exact" in dict(program_words(found))["Sampled"])


def test_a_cycle_with_no_timed_launch_is_refused(sampled):
    with pytest.raises(BadInput, match="no launch of c"):
        summary(sampled, "c")


def test_idle_time_leaves_out_another_phase(tmp_path):
    stages = np.repeat([0, 1, 0], [30, 200, 30])
    lengths_ns = np.where(stages == 0, 900_000, 1000)
    found = summary(record(tmp_path / "a.qmon", stages, 1_000_000 * np.arange(260), lengths_ns, 260))
    assert [(loop["name"], loop["records"]) for loop in found["loops"]] == [("a", 60), ("b", 200)]
    assert (found["records_per_s"], found["device_busy"]) == pytest.approx((1000, 0.9), rel=0.01)
