from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.caption import caption
from qmon.analysis.explain.breakdown import break_down
from qmon.analysis.explain.waits import Cause
from qmon.analysis.history.table import Table
from qmon.analysis.status import State, status
from qmon.analysis.summary import summarise
from qmon.model.endings import Ending
from qmon.model.errors import Failure
from qmon.model.messages import Changed, Finished, Notice
from qmon.model.notices import NoticeKind
from qmon.model.processing import TableStatus
from qmon.model.trace import SPAN
from tests.steady import PERIOD_NS, Steady

STRETCHES = st.lists(st.tuples(st.integers(0, 180), st.integers(1, 20)), max_size=12)


def spans(stretches):
    rows = np.zeros(len(stretches), SPAN)
    rows["start"], rows["end"] = [start for start, _ in stretches], [start + length for start, length in stretches]
    return rows


@given(st.lists(STRETCHES, max_size=5), st.integers(0, 200), st.integers(0, 50))
def test_a_table_fed_in_any_order_agrees_with_counting_each_nanosecond(batches, start, length):
    table, running = Table(SPAN), np.zeros(200, int)
    for batch in batches:
        table.add(spans(batch))
        for first, size in batch:
            running[first : first + size] += 1
        assert np.allclose(table.occupancy(np.arange(0, 201, 10)), (running > 0).reshape(-1, 10).mean(axis=1))
    rows = table.rows
    assert (
        len(table.between(start, start + length)) == ((rows["end"] >= start) & (rows["start"] <= start + length)).sum()
    )


def test_history_is_bounded_and_keeps_the_detail_around_overruns_and_in_view():
    steady = Steady(max_rows=20_000)
    history = steady.run(1000, lost=[500])
    history.viewed = (900 * PERIOD_NS, 910 * PERIOD_NS)
    for _ in range(60):
        steady.run(1000)
        assert len(history.detail.commands) <= 20_000
    kept = set(history.detail.commands.rows["record"].tolist())
    assert {496, 499, 501, 905, 60_999} <= kept and not kept & {100, 700, 30_000}
    assert history.detail.missing.covered(30_000 * PERIOD_NS, 30_001 * PERIOD_NS) == PERIOD_NS
    assert (history.totals.commands, history.busy_ns) == (3 * 60_999, 60_999 * PERIOD_NS * 4 // 10)


def test_close_overruns_are_one_episode_and_a_later_one_is_another():
    history = Steady().run(9000, lost=[*range(100, 2000, 2), 8000])
    assert [(one.start_ns // PERIOD_NS, one.records) for one in history.episodes.all] == [(100, 950), (8000, 1)]


def test_trends_of_a_day_stay_small_and_lose_no_peak():
    steady = Steady(period_ns=10**9, max_rows=5000)
    for turn in range(28_800 // 16):
        history = steady.run(48, latency=2.5 if turn == 100 else 0.45, lost=[9600] if turn == 200 else [])
    series = history.trends.series(0, history.now_ns, 300)
    assert len(series.time_s) <= 301
    assert (np.nanmax(series.latency_s), series.lost.sum()) == (2.5, 1)
    assert np.allclose(series.offered_per_s, 1, rtol=0.01)


def test_at_risk_comes_before_the_first_loss_and_an_overrun_stays_until_acknowledged():
    steady = Steady()
    now = status(history := steady.run(1000))
    assert (now.state, now.records_per_s, now.lost) == (State.KEEPING_UP, pytest.approx(1000), 0)
    assert now.headroom == pytest.approx(0.85, abs=0.01)
    assert status(steady.run(100, latency=2.7)).state == State.AT_RISK
    steady.run(100, lost=[1150])
    for _ in range(20):
        steady.run(1000)
    assert status(history).state == State.OVERRUN
    history.add(Notice.of(NoticeKind.ACKNOWLEDGED, records=1))
    assert (status(history).state, status(history).lost) == (State.KEEPING_UP, 1)
    assert status(steady.run(10, lost=[21_205])).reason == "1 record lost since the last acknowledgement."
    history.add(Finished(Ending.ERROR, Failure("It broke.")))
    assert (status(history).state, status(history).reason) == (State.FAILED, "It broke.")


@pytest.mark.parametrize("records", [100, 50_000])
def test_the_breakdown_adds_up_whether_sampled_or_not(records):
    parts = break_down(Steady().run(records + 10), 2 * PERIOD_NS, (records + 2) * PERIOD_NS)
    assert parts.sampled == (records > 100)
    assert (parts.busy, parts.idle[Cause.NO_RECORD], parts.stages[1]) == pytest.approx((0.4, 0.6, 0.2), abs=0.002)
    assert parts.busy + sum(parts.idle.values()) == pytest.approx(1) == sum(parts.waits.values())


def test_the_summary_and_the_caption_say_what_ran():
    history = Steady().run(1000, lost=[5])
    summary, words = summarise(history, Assessment()), "\n".join(caption(history, 0, 10**7, " after the refill "))
    assert summary["records"] == {"produced": 1000, "processed": 999, "dropped": 1, "overwritten": 0, "aborted": 0}
    assert (summary["overlap"], summary["queues_used"], summary["lost_upstream"]) == (0, 2, None)
    for part in (
        "SIMULATED",
        "Imagined <b>card</b> (None 1)",
        "queues 2",
        "2023-11-1",
        "1 dropped",
        "Note: after the refill",
    ):
        assert part in words


def test_the_caption_gives_the_tuning_the_parameters_and_the_tables(run):
    history = run(source="sim:radio", workload="radio", param="tune_khz=300", records=1).history
    assert (
        "rate 125 records/s, records of 64 KiB (ci16 × 1), sample rate 2.048 MHz, centre frequency 100 MHz, "
        "tune_khz 300, decimation 8, average 8"
    ) in caption(history, 0, history.now_ns)[1]
    history = run(source="sim:camera", workload="camera", records=1).history
    history.add(TableStatus({"dark": "the mean of 16 records", "gain": ""}))
    settings = replace(history.setup.settings, source_options=(("exposure", "10ms"),))
    history.add(Changed(0, replace(history.setup, settings=settings)))
    words = caption(history, 0, history.now_ns)[1]
    assert ", exposure 10ms, " in words and words.endswith(", dark from the mean of 16 records")
