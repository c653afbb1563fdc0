"""Recordings that are written on an injected clock, and then opened."""

import csv
import shutil
import sqlite3
import zlib
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qmon.analysis.advice.advice import Assessment
from qmon.client.views import playback
from qmon.client.views.opening import open_trace
from qmon.client.views.playback import Playback
from qmon.model.counts import Ledger
from qmon.model.endings import Ending
from qmon.model.errors import BadInput
from qmon.model.messages import Finished, Note, Notice, Report, Started, Totals
from qmon.model.trace import COMMAND, LOSS, Outcome, to_rows
from qmon.station.recorder import Findings
from qmon.storage.recording import format as form
from qmon.storage.recording.writer import RecordingWriter, claim_recording
from tests.plotted import plotted
from tests.systems import WINDOWS, posix_only, windows_only

FIXTURE = Path(__file__).parents[2] / "fixtures" / "format-1.qmon"
S = 1_000_000_000


class Instrument:
    """Writes a run of 100,000 records a second, with a few commands for each report."""

    def __init__(self, path, limit_bytes=1 << 30):
        with closing(open_trace(FIXTURE)) as watched:
            setup = watched.history.setup
        self.writer = RecordingWriter(path, limit_bytes)
        self.writer.add_event(Started(setup, 0.0))
        self.now_ns, self.totals, self.random = 0, Totals(), np.random.default_rng(0)

    def advance(self, seconds, commands=10, lost=0, detailed=True):
        since_ns, self.now_ns = self.now_ns, self.now_ns + seconds * S
        rows = np.zeros(commands, COMMAND)
        rows["start"] = np.sort(self.random.integers(since_ns, self.now_ns - 1000, commands))
        rows["end"] = rows["start"] + self.random.integers(1, 1000, commands)
        rows["record"] = self.totals.commands + np.arange(commands)
        losses = to_rows([(0, lost, 0, 0, Outcome.DROPPED, since_ns + 1, since_ns + 2)] * bool(lost), LOSS)
        produced, dropped = self.now_ns // 10_000, self.totals.ledger.dropped + lost
        self.totals = replace(
            self.totals, ledger=Ledger(produced, produced - dropped - 1, dropped, in_flight=1),
            commands=self.totals.commands + commands, produced_at_ns=self.now_ns, processed_at_ns=self.now_ns,
        )  # fmt: skip
        report = Report(since_ns, self.now_ns, self.now_ns, self.totals, commands=rows, losses=losses)
        self.writer.add_report(report if detailed else report.without_detail())
        return rows


@pytest.fixture
def path(tmp_path):
    return tmp_path / ("50% of a run #1 ü.qmon" if WINDOWS else "50% of a run? #1 ü.qmon")


def missing_s(watched):
    missing = watched.history.detail.missing
    return list(zip((missing.starts / S).tolist(), (missing.ends / S).tolist(), strict=True))


def test_a_day_under_a_size_limit_keeps_its_summaries_and_the_detail_of_each_overrun(path):
    instrument, around = Instrument(path, 1 << 20), {}
    for step in range(24 * 180):
        rows = instrument.advance(20, commands=150, lost=2**31 if step % 720 == 300 else 0)
        if step % 720 == 300:
            around[instrument.now_ns - 20 * S] = rows
        if step % 30 == 0:
            instrument.writer.commit()
            assert path.stat().st_size <= 1 << 20
    instrument.writer.close()
    with closing(open_trace(path)) as watched:
        history, summary = watched.history, watched.summary()
        assert (summary["duration_s"], summary["records"]["produced"]) == (86_400, 8_640_000_000)
        assert summary["records"]["dropped"] == 6 * 2**31 and summary["records"]["aborted"] == 0
        assert [(one.start_ns - 1, one.records) for one in history.episodes.all] == [(at, 2**31) for at in around]
        series = history.trends.series(0, history.now_ns, 500)
        assert series.offered_per_s == pytest.approx(100_000) and series.lost.sum() == 6
        for at_ns, rows in around.items():
            watched.need(at_ns - S, at_ns + 20 * S)
            assert np.array_equal(history.detail.commands.between(at_ns, at_ns + 20 * S), rows)
            assert history.detail.missing.covered(at_ns - S, at_ns + 20 * S) == 0
        watched.need(3600 * S, 3700 * S)
        assert history.detail.missing.covered(3600 * S, 3700 * S) == 100 * S
        watched.need(86_390 * S, 86_400 * S)
        assert history.detail.missing.covered(86_390 * S, 86_400 * S) == 0


def test_detail_is_loaded_on_demand_once_and_only_if_it_fits(path, monkeypatch):
    monkeypatch.setattr(playback, "MAX_WINDOW_ROWS", 20_000)
    instrument, written = Instrument(path), []
    for _ in range(30):
        written.append(instrument.advance(1, commands=3000))
        instrument.writer.commit()
    instrument.writer.close()
    with closing(open_trace(path)) as watched:
        watched.need(0, 30 * S)
        assert len(watched.history.detail.commands) == 0 and missing_s(watched) == [(0, 30)]
        for second in range(30):
            watched.need(second * S, (second + 1) * S)
            commands = watched.history.detail.commands
            assert np.array_equal(commands.between(second * S, (second + 1) * S), written[second])
            assert len(commands) <= 25_000
        streamed = np.concatenate([piece.commands for piece in watched.detail(5 * S, 25 * S)])
        assert np.array_equal(streamed, np.concatenate(written[5:25]))
        monkeypatch.setattr(watched._reader, "reading", None)
        watched.need(29 * S, 30 * S)
        watched.need(0, 30 * S)


def test_detail_lost_to_a_slow_disk_is_shown_as_a_gap(path):
    instrument = Instrument(path)
    for second in range(5):
        instrument.advance(1, lost=second == 2, detailed=second != 2)
    instrument.writer.close()
    with closing(open_trace(path)) as watched:
        watched.need(0, 5 * S)
        assert missing_s(watched) == [(2, 3)] and len(watched.history.episodes.marks) == 1


def test_a_growing_file_is_followed_and_no_row_comes_twice(path):
    instrument, written, clock = Instrument(path, 1 << 20), [], [0.0]
    instrument.writer.commit()
    with closing(Playback(path, lambda: clock[0])) as watched:
        for step in range(80):  # past the point at which the series are rewritten
            written.append(instrument.advance(1, commands=100, lost=1))
            instrument.writer.commit()
            clock[0] += 1
            assert isinstance(watched.pump()[-1], Report)
            watched.need(0, instrument.now_ns)
            assert len(watched.history.episodes.marks) == len(watched.history.trends.rows) - 1 == step + 1
        assert np.array_equal(watched.history.detail.commands.rows, np.concatenate(written))
        assert missing_s(watched) == [] and watched.pump() == []
        clock[0] += 60
        assert watched.pump() == [Finished(Ending.NEVER_CLOSED)]
        assert watched.summary()["records"]["in_flight"] == 1 and "never closed" in watched.summary()["damage"][0]
        instrument.writer.add_event(Note(5, "back"))
        instrument.writer.commit()
        clock[0] += 1
        assert Note(5, "back") in watched.pump() and watched.history.finished is None
        assert watched.summary()["records"]["aborted"] == 0
        instrument.writer.add_event(Finished(Ending.STOPPED))
        instrument.writer.close()
        clock[0] += 1
        watched.pump()
        assert watched.summary()["ended"] == "stopped"
        assert [entry.kind for entry in watched.history.log] == ["start", "note", "end"]


@windows_only("only there is an open file protected from replacement")
def test_replacing_a_recording_that_a_window_has_open_is_refused_before_the_run(path):
    Instrument(path).writer.close()
    with closing(open_trace(path)), pytest.raises(BadInput, match="has it open, close it"):
        claim_recording(path, force=True)
    Instrument(claim_recording(path, force=True)).writer.close()


@posix_only("Windows cannot replace an open file")
def test_a_watcher_of_a_replaced_file_says_so_and_leaves_the_new_one_alone(path):
    Instrument(path).writer.abandon()
    with closing(open_trace(path)) as watched:
        instrument = Instrument(path)
        instrument.advance(1)
        assert "has been replaced" in str(watched.pump()[-1].error)
        instrument.writer.close()
    with closing(open_trace(path)) as watched:
        assert watched.summary()["commands"] == 10


def test_the_fixture_of_format_1_opens():
    with closing(open_trace(FIXTURE)) as watched:
        watched.need(0, watched.history.now_ns)
        summary, history = watched.summary(), watched.history
    assert summary["records"]["produced"] == 60 and summary["records"]["dropped"] == len(history.episodes.marks) > 0
    assert len(history.detail.commands) == summary["commands"] == 3 * summary["records"]["processed"]
    assert summary["advice"] and summary["episodes"][0]["explanation"]
    assert [(note["time_s"], note["text"]) for note in summary["notes"]] == [(0.1, "Shutter open")]
    assert "kernel void busy" in history.setup.plan.code and plotted(history.signal).waveform.any()


def edited(path, script, *values):
    shutil.copy(FIXTURE, path)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(script, values) if values else database.executescript(script)
    return path


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("PRAGMA user_version = 99", "format version 99.*Upgrade qmon"),
        ("PRAGMA application_id = 0", "another program's database"),
        ("DROP TABLE events; CREATE VIEW events AS SELECT 1", "damaged"),
        ("DELETE FROM state", "damaged"),
        ("UPDATE events SET kind = 'os.system'", "damaged"),
        ("UPDATE events SET time_ns = 'noon'", "damaged"),
    ],
)
def test_a_newer_foreign_or_altered_database_is_refused(path, script, words):
    with pytest.raises(BadInput, match=words):
        open_trace(edited(path, script))


@pytest.mark.parametrize(
    ("content", "words"), [(None, "Cannot read"), (b"", "empty"), (b"RIFF" * 9, "not a recording"), (5000, "damaged")]
)
def test_other_files_are_refused(path, content, words):
    if content is not None:
        path.write_bytes(FIXTURE.read_bytes()[:content] if isinstance(content, int) else content)
    with pytest.raises(BadInput, match=words):
        open_trace(path)


def test_a_block_that_unpacks_past_the_limit_is_refused(path):
    bomb = zlib.compress(bytes(form.MAX_BLOB_BYTES + 1), 1)
    with pytest.raises(BadInput, match="too large"):
        open_trace(edited(path, "UPDATE state SET data = ?", bomb))


def test_damaged_detail_is_a_gap_and_a_notice(path):
    with closing(open_trace(edited(path, "UPDATE detail SET data = substr(data, 1, 50)"))) as watched:
        watched.need(0, watched.history.now_ns)
        (notice,) = watched.pump()
        assert isinstance(notice, Notice) and "damaged" in notice.text
        assert missing_s(watched) == [(0, watched.history.now_ns / S)]


def flip_a_bit(path, table, condition):
    with closing(sqlite3.connect(path)) as database, database:
        row, blob = database.execute(f"SELECT rowid, data FROM {table} WHERE {condition}").fetchone()
        data = bytearray(blob)
        data[len(data) // 2] ^= 4
        database.execute(f"UPDATE {table} SET data = ? WHERE rowid = ?", (bytes(data), row))


@pytest.fixture
def five_seconds(path):
    instrument = Instrument(path)
    instrument.writer.add_event(Note(5, "Shutter open"))
    instrument.writer.put("findings", Findings(overall=Assessment("kernel")))
    for second in range(5):
        instrument.advance(1, commands=3000, lost=7 * (second == 2))
        instrument.writer.commit()
    instrument.writer.close()
    with closing(open_trace(path)) as watched:
        return watched.summary()


@pytest.mark.parametrize(
    ("table", "condition", "words", "lost"),
    [
        ("state", "name = 'totals'", "the totals",
         {"commands", "queues_used", "holed_records", "padded_bytes", "held_s", "top"}),
        ("state", "name = 'head'", "why the recording ended", {"ended"}),
        ("state", "name = 'findings'", "the advice", {"bottleneck"}),
        ("events", "kind = 'Note'", "part of the log", {"notes"}),
        ("events", "kind = 'Started'", "part of the log", set()),
        ("series", "name = 'ticks'", "part of the trends", set()),
        ("series", "name = 'losses'", "list of overruns", {"episodes"}),
    ],
)  # fmt: skip
def test_a_flipped_bit_in_the_summary_loses_only_that_part_and_is_said(
    path, five_seconds, table, condition, words, lost
):
    flip_a_bit(path, table, condition)
    with closing(open_trace(path)) as watched:
        watched.need(0, 5 * S)
        summary, detail = watched.summary(), watched.history.detail
    assert words in summary["damage"][0] and summary["notices"] == summary["damage"]
    assert {key for key, value in five_seconds.items() if summary[key] != value} == lost | {"notices", "notice_kinds"}
    assert len(detail.commands) == 15_000 and detail.lanes == {(0, 0)}


def test_a_flipped_bit_in_a_chunk_costs_an_export_only_that_stretch(path, five_seconds, qmon, tmp_path):
    flip_a_bit(path, "detail", "id = 2")
    done = qmon("export", path, "a.csv")
    assert done.returncode == 0 and "lost the detail from 1.000 s to 2.000 s" in done.stderr
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8").splitlines()))
    assert sum(row["type"] == "command" for row in rows) == 12_000
    assert [(int(row["start_ns"]), int(row["end_ns"])) for row in rows if row["type"] == "missing"] == [(S, 2 * S)]


def test_random_damage_gives_a_message_or_the_true_counts(path):
    original, random, outcomes = FIXTURE.read_bytes(), np.random.default_rng(0), Counter()
    used = np.flatnonzero(np.frombuffer(original, np.uint8))
    with closing(open_trace(FIXTURE)) as watched:
        records = watched.summary()["records"]
    for _ in range(300):
        data = np.frombuffer(original, np.uint8).copy()
        data[random.choice(used, 2)] = random.integers(0, 256, 2)
        path.write_bytes(data.tobytes())
        try:
            with closing(open_trace(path)) as watched:
                watched.need(0, watched.history.now_ns)
                assert watched.summary()["records"] == records
                list(watched.detail(0, watched.history.now_ns))
                outcomes["said" if watched.damage else "harmless"] += 1
        except BadInput:
            outcomes["refused"] += 1
    assert outcomes["said"] > 100 and outcomes["refused"] > 10


@given(st.lists(st.tuples(*[st.integers(-(2**63), 2**63 - 1), st.integers(-(2**15), 2**15 - 1)]), max_size=20))
def test_rows_survive_packing(values):
    rows = np.zeros(len(values), COMMAND)
    rows["end"], rows["stage"] = [one for one, _ in values], [one for _, one in values]
    unpacked, nothing = form.unpack_rows(form.pack_rows(rows, np.empty(0, LOSS)), COMMAND, LOSS)
    assert np.array_equal(unpacked, rows) and len(nothing) == 0
