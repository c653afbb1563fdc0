import csv
import json
from collections import Counter, defaultdict
from contextlib import closing
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pytest

from qmon.analysis.history.history import History
from qmon.analysis.run_view import RunView
from qmon.client.export import rows as exporting
from qmon.client.export.rows import export_rows
from qmon.client.views.opening import open_trace
from qmon.model.errors import BadInput
from qmon.model.messages import ExternalTraceInfo, Note, Report
from qmon.model.trace import COMMAND, LOSS, NONE, Outcome, Stage, to_rows
from qmon.storage.recording.writer import RecordingWriter

NAME = '=HYPERLINK("a"),\n"b" µ'


class Made(RunView):
    """Three overlapping commands on one queue, then a stretch without detail that holds an overrun."""

    def __init__(self):
        rows = [(at, 0, 0, 0, NONE, NONE, NONE, NONE, NONE, 1001 * at, 1001 * at + 2500) for at in range(3)]
        losses = to_rows([(9, 4, 0, 8, Outcome.DROPPED, 7000, 7100)], LOSS)
        self.history = History()
        self.history.add(ExternalTraceInfo("made", (Stage(NAME, "kernel"),), ("@queue",), reports_overruns=True))
        self.history.add(Report(0, 5000, 5000, commands=to_rows(rows, COMMAND)))
        self.history.add(Report(5000, 9000, 9000, losses=losses, detailed=False))
        self.history.add(Note(100, "-note"))
        self.history.detail.losses.forget(5000, 9000)

    def pump(self, timeout_s=0):
        return []


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def of_type(rows, wanted, *columns):
    return [tuple(row[column] for column in columns) for row in rows if row["type"] == wanted]


def slices(path):
    """Also checks Perfetto's rules: named tracks, no negative times, and no overlap on a track."""
    events, tracks = json.loads(path.read_bytes(), parse_float=Decimal)["traceEvents"], defaultdict(list)
    whole = [event for event in events if event["ph"] == "X"]
    for event in whole:
        assert min(event["ts"], event["dur"]) >= 0
        tracks[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    assert all(one[1] <= other[0] for track in tracks.values() for one, other in pairwise(sorted(track)))
    assert set(tracks) == {(event["pid"], event["tid"]) for event in events if event["name"] == "thread_name"}
    return whole


def test_csv_keeps_names_as_text_and_says_what_is_missing(tmp_path):
    export_rows(Made(), tmp_path / "a.CSV")
    rows = table(tmp_path / "a.CSV")
    first = of_type(rows, "command", "name", "queue", "start_ns", "end_ns", "bytes")[0]
    assert first == (f"'{NAME}", "'@queue", "0", "2500", "")
    assert of_type(rows, "log", "name") == [("'-note",)]
    assert of_type(rows, "missing", "start_ns", "end_ns") == [("5000", "9000")]
    assert of_type(rows, "overrun", "name", "count") == [("dropped", "4")]


def test_overlapping_slices_get_separate_tracks_and_open_as_one_queue(tmp_path):
    export_rows(Made(), tmp_path / "a.json")
    assert len({one["tid"] for one in slices(tmp_path / "a.json") if one["name"] == NAME}) == 3
    trace = open_trace(tmp_path / "a.json")
    summary, missing = trace.summary(), trace.history.detail.missing
    assert (summary["commands"], summary["queues_used"], summary["records"]["dropped"]) == (3, 1, 4)
    assert (missing.starts.tolist(), missing.ends.tolist(), summary["notes"][0]["text"]) == ([5000], [9000], "-note")


def test_a_range_has_the_rows_that_touch_it(tmp_path):
    export_rows(Made(), tmp_path / "a.csv", (3000, 6000))
    rows = table(tmp_path / "a.csv")
    assert of_type(rows, "command", "record") == [("1",), ("2",)]
    assert of_type(rows, "missing", "start_ns", "end_ns") == [("5000", "6000")]
    assert not of_type(rows, "overrun")


def test_a_failed_export_leaves_the_old_file(tmp_path):
    class Breaks(Made):
        def detail(self, start_ns, end_ns):
            yield from super().detail(start_ns, end_ns)
            raise BadInput("The recording is damaged.")

    (path := tmp_path / "a.json").write_text("old")
    with pytest.raises(BadInput, match="damaged"):
        export_rows(Breaks(), path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_real_run_comes_back_row_for_row(run, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_PIECE_ROWS", 7)
    session = run(workload="mixed", layout="out-of-order", buffers=2, host_time="3ms", rate=1000, records=60)
    export_rows(session, tmp_path / "a.json")
    slices(tmp_path / "a.json")
    again = open_trace(tmp_path / "a.json").history
    assert again.totals.ledger.lost == session.history.totals.ledger.lost > 0
    assert again.stages == session.history.stages
    for theirs, ours in zip(again.detail.tables, session.history.detail.tables, strict=True):
        assert np.array_equal(np.sort(theirs.rows), np.sort(ours.rows))


def test_the_command_exports_all_of_a_recording(run, qmon, tmp_path):
    totals = run(workload="copy", rate=100, buffers=64, records=130, record=tmp_path / "a.qmon").history.totals
    assert qmon("export", "a.qmon", "a.csv").returncode == 0
    counts = Counter(row["type"] for row in table(tmp_path / "a.csv"))
    assert (counts["command"], counts["buffer"], counts["missing"]) == (totals.commands, totals.ledger.processed, 0)
    assert qmon("export", "a.qmon", "a.csv", "--force", "--start", "0.5s", "--end", "600ms").returncode == 0
    times = [(int(a), int(b)) for a, b in of_type(table(tmp_path / "a.csv"), "buffer", "start_ns", "end_ns")]
    assert len(times) >= 10
    assert all(start <= 6e8 and end >= 5e8 for start, end in times)


def test_a_recording_that_lacks_detail_says_where(tmp_path):
    made = Made().history
    with closing(RecordingWriter(tmp_path / "a.qmon", 1 << 30)) as writer:
        writer.add_event(made.observed, 0)
        for second in (0, 1, 4):
            start_ns, end_ns = second * 10**9, (second + 1) * 10**9
            rows = to_rows([(second, 0, 0, 0, *[NONE] * 5, start_ns, start_ns + 9)], COMMAND)
            writer.add_report(Report(start_ns, end_ns, end_ns, commands=rows))
    with closing(open_trace(tmp_path / "a.qmon")) as recording:
        export_rows(recording, tmp_path / "a.csv")
    assert of_type(table(tmp_path / "a.csv"), "missing", "start_ns", "end_ns") == [("2000000000", "4000000000")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["b.xlsx"], ".csv"),
        (["a.json", "--force"], "the trace itself"),
        (["old.csv"], "--force"),
        (["b.csv", "--start", "5s"], "outside the run"),
        (["b.png", "--start", "2us", "--end", "1us"], "end after it starts"),
    ],
)
def test_bad_requests_harm_nothing(qmon, tmp_path, arguments, words):
    export_rows(Made(), tmp_path / "a.json")
    (tmp_path / "old.csv").write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = qmon("export", "a.json", *arguments)
    assert done.returncode == 2
    assert words in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
