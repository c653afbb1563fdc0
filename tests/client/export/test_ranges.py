"""Ranges by the clock, in Berlin. Its clocks go forward at 02:00 on 2026-03-29, and back at 03:00 on 2026-10-25."""

import csv
import ctypes
import time
from contextlib import closing
from datetime import datetime

import pytest

from qmon.analysis.history.history import History
from qmon.client.export.ranges import checked_window, read_range
from qmon.client.views.opening import open_trace
from qmon.model.errors import BadInput
from qmon.model.messages import Report
from qmon.model.timing.clock_time import format_time
from tests.released.fixtures import FOLDER
from tests.systems import WINDOWS

HOUR_NS = 3600 * 10**9
NIGHT, WEEKEND = ("2026-07-01T22:00+02:00", 8), ("2026-07-01T22:00+02:00", 60)
SPRING, AUTUMN = ("2026-03-28T22:00+01:00", 8), ("2026-10-24T22:00+02:00", 8)


@pytest.fixture(autouse=True)
def berlin():
    tzset = ctypes.cdll.ucrtbase._tzset if WINDOWS else time.tzset
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC-2" if WINDOWS else "CET-1CEST,M3.5.0,M10.5.0/3")  # Windows gets summer time only
        tzset()
        yield
    tzset()


def hours(run, start, end):
    if WINDOWS and run in (SPRING, AUTUMN):
        pytest.skip("POSIX only: TZ on Windows cannot say on which dates the clocks change")
    history = History()
    history.wall_time_s = run[0] and datetime.fromisoformat(run[0]).timestamp()
    history.report = Report(time_ns=run[1] * HOUR_NS)
    return tuple(time_ns / HOUR_NS for time_ns in checked_window(history, read_range(history, start, end)))


@pytest.mark.parametrize(
    ("run", "start", "end", "expected"),
    [
        (NIGHT, "03:00", "3:30", (5, 5.5)),
        (NIGHT, "23:30", "00:30", (1.5, 2.5)),
        (NIGHT, "21:00", "07:00", (0, 8)),
        (NIGHT, "1h", "00:00:00.000", (1, 2)),
        (NIGHT, "2026-07-02", None, (2, 8)),
        (NIGHT, None, " 01:00z", (0, 5)),
        (NIGHT, "2026-07-01T20:00-04:00", "01:00 UTC", (4, 5)),
        (WEEKEND, "2026-07-02 23:00", "03:00", (25, 29)),
        (SPRING, "01:30", "03:30", (3.5, 4.5)),
        (AUTUMN, "01:30", "03:30", (3.5, 6.5)),
        (AUTUMN, "02:30+02:00", "2026-10-25 02:30:00.000 +01:00", (4.5, 5.5)),
        (AUTUMN, "02:45+0200", "02:15", (4.75, 5.25)),
    ],
)
def test_a_clock_time_is_found_within_the_run(run, start, end, expected):
    assert hours(run, start, end) == expected


@pytest.mark.parametrize(
    ("run", "start", "end", "words"),
    [
        (NIGHT, "03:05", "03:00", "Swap"),
        (NIGHT, "07:00", None, "outside the run.*from 2026-07-01 22:00:00.000 .02:00 to 2026-07-02 06:00"),
        (NIGHT, None, "21:00", "outside the run"),
        (WEEKEND, "03:00", None, 'came 3 times.*"2026-07-02 03:00:00.000 .02:00" or "2026-07-03 '),
        (AUTUMN, "2026-10-25 02:30", None, r'came 2 times.*\+02:00" or .*\+01:00"'),
        (AUTUMN, "01:00", "02:30", "came 2 times"),
        (SPRING, "02:30", None, "put forward"),
        (SPRING, None, "2026-03-29 02:30", "put forward"),
        ((None, 8), "03:00", None, "does not say when it began"),
        *((NIGHT, text, None, "cannot be") for text in ("25:00", "3:0", "2026-02-30 03:00", "0001-01-01", "3:00 pm")),
    ],
)  # fmt: skip
def test_a_time_that_is_not_one_moment_of_the_run_is_refused(run, start, end, words):
    with pytest.raises(BadInput, match=words):
        hours(run, start, end)


def test_the_command_takes_times_as_reports_print_them(qmon, tmp_path):
    with closing(open_trace(FOLDER / "run.qmon")) as recording:
        start, end = (format_time(recording.history.wall_time_s + time_s) for time_s in (1, 2))
    assert qmon("export", FOLDER / "run.qmon", "a.csv", "--start", start, "--end", end[11:23]).returncode == 0
    rows = csv.DictReader((tmp_path / "a.csv").read_text("utf-8").splitlines())
    times_s = [int(row["start_ns"]) / 1e9 for row in rows if row["type"] == "command"]
    assert 0.99 < min(times_s) < 1.2 and 1.8 < max(times_s) < 2
