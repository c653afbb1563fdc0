import numpy as np
import pytest

from qmon.analysis.explain.breakdown import break_down, why_no_detail
from qmon.analysis.history.history import History
from qmon.client.views.opening import open_trace
from qmon.model.messages import ExternalTraceInfo, Report
from qmon.model.trace import COMMAND, NEVER, NONE, Stage
from qmon.programs.writer import ProgramWriter
from qmon.storage.recording.writer import RecordingWriter

INFO = ExternalTraceInfo("test", (Stage("k", "kernel"),), ("Queue 0",))
MS = 1_000_000


def uneven():
    """900 long commands fill 0.9 s, and then 100,000 tiny ones take 0.1 s."""
    rows = np.full(100_900, NONE, COMMAND)
    rows["queue"] = rows["stage"] = 0
    rows["start"] = np.append(np.arange(900) * MS, 900 * MS + np.arange(100_000) * 1000)
    rows["end"] = rows["start"] + np.repeat([MS, 1], [900, 100_000])
    return rows


def test_a_sampled_breakdown_weighs_time_and_not_commands():
    history = History()
    history.add(INFO)
    history.add(Report(0, 1000 * MS, 1000 * MS, commands=uneven()))
    parts = break_down(history, 0, 1000 * MS)
    assert parts.sampled and parts.busy == pytest.approx(0.9, abs=0.001)


def test_detail_that_is_too_much_to_load_is_not_called_missing(tmp_path, monkeypatch):
    monkeypatch.setattr("qmon.client.views.playback.MAX_WINDOW_ROWS", 1000)
    writer = ProgramWriter(RecordingWriter(tmp_path / "a.qmon", 1 << 30), INFO, patient=False)
    writer.add(Report(commands=uneven()[:2000]), 1000 * MS, NEVER)
    writer.finish("done")
    recording = open_trace(tmp_path / "a.qmon")
    recording.need(0, 1000 * MS)
    recording.close()
    assert why_no_detail(recording.history, 0, 1000 * MS).startswith("Too many commands")
