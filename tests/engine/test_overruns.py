"""The policies on a real device. Each case overruns however fast or slow the machine is."""

import csv
import sys
from contextlib import closing

import numpy as np
import pytest

from qmon.acquisition.holding import Holds
from qmon.station.engines import ThreadEngine
from qmon.station.session import Session

SLOW = {"workload": "copy", "host_time": "15ms", "rate": 400, "buffers": 3, "record_size": 64}


@pytest.fixture
def numbered(tmp_path):
    """Each record is filled with its own number."""
    np.repeat(np.arange(80, dtype=np.uint8), 64).tofile(tmp_path / "in.bin")
    return {"source": tmp_path / "in.bin", "output": tmp_path / "out.bin"}


@pytest.mark.parametrize("submit", ["on-arrival", "pre-armed"])
@pytest.mark.parametrize(("policy", "count"), [("drop", "dropped"), ("overwrite", "overwritten")])
def test_the_output_holds_only_good_records_and_lists_the_rest(run, numbered, tmp_path, policy, count, submit):
    ledger = run(**SLOW, **numbered, on_overrun=policy, submit=submit).history.totals.ledger
    kept = np.fromfile(tmp_path / "out.bin", np.uint8).reshape(-1, 64)
    with (tmp_path / "out.bin.gaps.csv").open() as file:
        gaps = list(csv.DictReader(line for line in file if not line.startswith("#")))
    lost = [
        record
        for gap in gaps
        for record in range(int(gap["first_record"]), int(gap["first_record"]) + int(gap["records"]))
    ]
    assert (kept == kept[:, :1]).all()
    assert sorted([*kept[:, 0].tolist(), *lost]) == list(range(80))
    assert (ledger.produced, ledger.processed, getattr(ledger, count)) == (80, len(kept), len(lost))
    assert len(lost) > 40


def test_stop_ends_at_the_first_overrun(run, numbered):
    history = run(**SLOW, **numbered, on_overrun="stop").history
    assert (history.finished.ended, history.totals.ledger.dropped, history.totals.ledger.processed) == ("overrun", 1, 3)


def test_wait_holds_the_source_and_says_for_how_long(run):
    summary = run(**SLOW, records=12, on_overrun="wait").summary()
    assert summary["records"]["processed"] == 12
    assert summary["held_s"] > 0.09


def test_one_buffer_loses_at_least_every_second_record(run):
    history = run(workload="busy", kernel_time="1ms", rate=50, queues=1, buffers=1, records=20).history
    assert history.totals.ledger.dropped >= 10
    assert (np.diff(history.detail.fills.rows["record"]) >= 2).all()


def test_at_full_speed_there_is_no_deadline_and_no_loss(run):
    summary = run(workload="copy", rate="max", duration=0.2, buffers=1).summary()
    assert (summary["headroom"], summary["records"]["dropped"], summary["ended"]) == (None, 0, "duration")


def test_latency_includes_the_wait_for_the_batch(run):
    latency_s = run(workload="copy", rate=1000, batch=200, records=400, record_size=64).summary()["latency_s"]
    assert latency_s["max"] >= 0.199
    assert latency_s["max"] - latency_s["p50"] >= 0.09


def test_a_file_at_its_own_rate_waits_so_that_its_output_is_whole(run, numbered, tmp_path):
    session = run(**numbered, workload="copy", host_time="2ms", buffers=3, record_size=64, sample_rate=1e6)
    assert session.summary()["held_s"] > 0
    assert (tmp_path / "out.bin").read_bytes() == (tmp_path / "in.bin").read_bytes()


@pytest.mark.parametrize(
    ("options", "episodes"),
    [({"sample_rate": 1000}, 1), ({"max_memory": "32MiB"}, 1), ({"sample_rate": 1000, "on_overrun": "wait"}, 0)],
)
def test_blocking_a_sender_with_a_clock_is_a_loss_unless_the_user_chose_it(monkeypatch, settings, options, episodes):
    with closing(ThreadEngine()) as engine:
        verdicts = iter([True])
        monkeypatch.setattr(Holds, "begins_loss", lambda *_: next(verdicts, False))
        chosen = settings(
            source=f'cmd:"{sys.executable}" -c "import sys; sys.stdout.buffer.write(bytes(16 << 22))"',
            workload="copy",
            record_size=1 << 22,
            buffers=2,
            batch=1,
            host_time="40ms",
            **options,
        )
        with closing(Session(chosen, engine)) as session:
            session.wait()
    assert session.summary()["held_s"] > 0
    assert session.summary()["losses"]["held"] == episodes
