from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from qmon.analysis.top import times_from_detail, top_rows
from qmon.client.views.opening import open_trace
from qmon.model.messages import Report
from qmon.model.timing.stage_times import StageTimes
from qmon.model.trace import COMMAND, Stage

STAGES = (Stage("copy", "upload"), Stage("fft", "kernel"), Stage("unused", "kernel"), Stage("fft", "kernel"))


def commands(stages, lengths_ns):
    rows = np.zeros(len(stages), COMMAND)
    rows["stage"], rows["end"] = stages, lengths_ns
    return rows


def test_stages_of_one_name_share_a_row_and_the_largest_total_comes_first():
    times = StageTimes().including(commands([0, 1], [1000, 1000])).including(commands([3, 1], [1500, 500]))
    assert top_rows(STAGES, times) == [
        {"name": "fft", "kind": "kernel", "count": 3, "total_s": 3e-6, "mean_s": 1e-6, "share": 0.75},
        {"name": "copy", "kind": "upload", "count": 1, "total_s": 1e-6, "mean_s": 1e-6, "share": 0.25},
    ]


def test_a_run_has_all_of_its_commands_in_its_top(run):
    view = run(workload="copy", records=20, rate="max", record_size=1024)
    summary, rows = view.summary(), view.history.detail.commands.rows
    assert {row["count"] for row in summary["top"]} == {20} and summary["estimated"] == []
    assert sum(row["total_s"] for row in summary["top"]) == pytest.approx((rows["end"] - rows["start"]).sum() / 1e9)


def test_an_older_recording_gets_its_top_from_its_rows():
    with closing(open_trace(Path(__file__).parents[1] / "fixtures" / "8500914" / "tracer.qmon")) as recording:
        summary = recording.summary()
    assert {row["name"]: row["count"] for row in summary["top"]} == {"upload": 26, "power": 26, "download": 26}


def test_rows_that_an_older_recording_has_discarded_are_estimated():
    (row,) = top_rows(STAGES, times_from_detail([Report(commands=commands([1, 1], [1000, 3000]))], 10))
    assert (row["count"], row["total_s"], row["estimated"]) == (10, 20e-6, True)
