"""Watching a program on a driver whose timestamps mislead."""

import numpy as np
import pytest

from qmon.model.trace import Activity
from qmon.programs.watch.channel import ENTRY
from qmon.programs.watch.clock import WatchedClock

MS = 1_000_000


def commands(calls_ns, tick_ns=1, call_ns=10_000):
    """Each is queued in the middle of its call, and then runs for 1 ms."""
    entries = np.zeros(len(calls_ns), ENTRY)
    entries["call_start"], entries["call_end"] = calls_ns, np.add(calls_ns, call_ns)
    for name, after_ns in (("queued", 0), ("start", 20_000), ("end", 20_000 + MS)):
        entries[name] = 10**12 + (entries["call_start"] + call_ns // 2 + after_ns) / tick_ns
    return entries


def test_timestamps_in_ticks_are_scaled_from_the_first_command(watch, program, stand_in, monkeypatch):
    monkeypatch.setattr("qmon.programs.watch.clock._MAX_HOLD_NS", 60_000 * MS)  # however busy this machine is
    monkeypatch.setattr("qmon.programs.watch.watcher._MAX_DELAY_NS", 60_000 * MS)
    monkeypatch.setenv("TIMESTAMPS", "ticks")
    stand_in("clock_stand_in")
    seen = watch(program, "paced")
    (notice,) = seen.summary["notices"]
    assert "ticks of 41." in notice
    rows = seen.history.detail.commands.rows
    reads = rows[np.argsort(rows["call_start"])][1::2]  # which block, and so run inside their calls
    assert len(reads) == 60
    assert (reads["call_start"] - 2 * MS < reads["start"]).all() and (reads["end"] < reads["call_end"] + 2 * MS).all()


@pytest.mark.parametrize(("first", "mode", "calls"), [("0", "plain", 40), ("1000000", "paced", 120)])
def test_with_constant_timestamps_only_the_calls_are_shown(watch, program, stand_in, monkeypatch, first, mode, calls):
    monkeypatch.setattr("qmon.programs.watch.clock._MAX_HOLD_NS", 60_000 * MS)
    monkeypatch.setattr("qmon.programs.watch.watcher._MAX_DELAY_NS", 60_000 * MS)
    monkeypatch.setenv("TIMESTAMPS", first)
    stand_in("clock_stand_in")
    seen = watch(program, mode)
    (notice,) = seen.summary["notices"]
    assert "cannot be trusted: they do not advance" in notice
    assert (seen.summary["commands"], seen.summary["missed_calls"], seen.summary["advice"]) == (0, 0, [])
    assert (
        ~np.isin(seen.history.detail.spans.rows["activity"], (Activity.LINK, Activity.ALLOCATE, Activity.SLEEP))
    ).sum() == calls


def test_a_program_that_ends_before_the_check_gets_an_estimate_and_is_told_so():
    clock = WatchedClock()
    clock.examine(commands([0, 10 * MS, 20 * MS], 125 / 3), 30 * MS)
    assert not clock.is_checked and clock.check.tick_ns == pytest.approx(125 / 3, 0.01)
    assert "ended before" in clock.notice("M1")


def test_long_blocking_calls_raise_no_alarm_and_delay_only_the_first_second():
    clock = WatchedClock()
    for call_ns in range(0, 5000 * MS, 100 * MS):
        clock.examine(commands([call_ns], call_ns=90 * MS), now_ns := call_ns + 100 * MS)
        assert clock.notice("GPU") is None
        assert (clock.held_from_ns(now_ns) < now_ns) == (now_ns <= 900 * MS)
