import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from qmon.analysis.advice.analyst import Analyst
from qmon.analysis.history.history import History
from qmon.client.views.opening import open_trace
from qmon.ipc import pictures
from qmon.model.endings import Ending
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import Finished, Report, Started
from qmon.model.trace import COMMAND, FILL, LOSS, Outcome, to_rows
from qmon.station.recorder import Journal
from qmon.station.trigger import Trigger

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1.qmon"
S = 1_000_000_000


class Bench:
    """A trigger on a constructed run, with a report, a command and a record each second."""

    def __init__(self, settings):
        self.history, self.journal, self.notices = History(), Journal(), []
        self.trigger = Trigger(
            settings, self.journal, Analyst(self.history), self.history, lambda notice: self.notices.append(notice.text)
        )
        with closing(open_trace(FIXTURE)) as watched:
            self.send(Started(watched.history.setup, 1e9))

    def send(self, message):
        self.journal.add(message)
        self.history.add(message)
        self.trigger.see(message)

    def play(self, seconds):
        """A dot is a good second, `l` one with a tenth of the deadline left, and `X` one with an overrun."""
        for mark in seconds:
            at = self.history.now_ns
            command = np.zeros(1, COMMAND)
            command["start"], command["end"] = at + 10, at + 20
            fill = to_rows([0, 1, 0, Outcome.PROCESSED, at, at, at + (100 if mark == "." else 900), 1000], FILL)
            loss = to_rows([0, 1, 0, 0, Outcome.DROPPED, at, at + 1] * (mark == "X"), LOSS)
            self.send(Report(at, at + S, at + S, commands=command, fills=fill, losses=loss))


@pytest.fixture
def drawn(monkeypatch):
    monkeypatch.setattr(pictures, "draw", lambda trace, picture, *_: picture.write_bytes(bytes(200_000)))


@pytest.mark.parametrize(
    ("trigger", "seconds", "fired"),
    [
        ("off", ".lX.", []),
        ("overrun", ".ll.XXXX....X", ["4.000 s: overrun.", "12.000 s: overrun."]),
        ("headroom", ".llllllX....X", ["1.000 s: low headroom.", "7.000 s: overrun.", "12.000 s: overrun."]),
    ],
)
def test_the_trigger_fires_once_per_burst(settings, trigger, seconds, fired):
    bench = Bench(settings(trigger=trigger))
    bench.play(seconds)
    assert [text.partition(" at ")[2] for text in bench.notices] == fired
    assert bench.trigger.fired_ns == (12 * S if fired else None)


def test_a_capture_has_the_seconds_before_and_after(settings, tmp_path, drawn):
    bench = Bench(settings(trigger="overrun", trigger_folder=tmp_path / "new", trigger_time=3))
    bench.play("..........X..........X")
    bench.send(Finished(Ending.STOPPED))
    bench.trigger.finish()
    bench.trigger.wait(None)
    first, cut_short = sorted(tmp_path.glob("new/*.qmon"))
    assert first.with_suffix(".png").exists() and cut_short.with_suffix(".png").exists()
    with closing(open_trace(first)) as watched:
        watched.need(0, 99 * S)
        assert (watched.history.detail.commands.rows["start"] // S).tolist() == [7, 8, 9, 10, 11, 12]
        assert watched.history.detail.missing.ends.tolist() == [7 * S]
        assert watched.focus_ns[0] < 10 * S < watched.focus_ns[1]


def test_a_capture_ignores_an_end_that_the_history_has_not_reached(settings, tmp_path, drawn):
    bench = Bench(settings(trigger="overrun", trigger_folder=tmp_path))
    bench.journal.add(Finished(Ending.STOPPED))
    bench.play("X..")
    bench.trigger.finish()
    bench.trigger.wait(None)
    with closing(open_trace(*tmp_path.glob("*.qmon"))) as watched:
        assert watched.summary()["ended"] == "end of capture"


def test_past_the_quota_triggers_are_only_counted(settings, tmp_path, drawn):
    bench = Bench(settings(trigger="overrun", trigger_folder=tmp_path, trigger_quota="1MiB"))
    for _ in range(5):
        bench.play("X....")
        bench.trigger.wait(None)
    assert 0 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1 << 20
    assert bench.notices[-1].startswith("Trigger 5 was only counted")


def test_slow_or_failed_drawing_holds_nothing_up_and_keeps_the_recording(settings, tmp_path, monkeypatch):
    free = threading.Event()

    def draw(*_):
        free.wait(60)
        raise Failure("No fonts.")

    monkeypatch.setattr(pictures, "draw", draw)
    bench = Bench(settings(trigger="overrun", trigger_folder=tmp_path))
    bench.play("X...." * 4)
    assert "still being saved" in bench.notices[-1]
    free.set()
    bench.trigger.finish()
    bench.trigger.wait(None)
    assert len(list(tmp_path.glob("*.qmon"))) == 3 and bench.notices[-1].endswith("with no picture. No fonts.")


def test_the_trigger_can_be_set_mid_run_and_survives_other_changes(start, until, tmp_path):
    session = start(workload="copy", rate=200, buffers=1)
    until(session, lambda: session.history.totals.ledger.dropped)
    assert session.triggered_ns is None
    (tmp_path / "file").touch()
    with pytest.raises(BadInput, match="trigger folder"):
        session.set_trigger(session.settings.with_options({"trigger": "overrun", "trigger-folder": f"{tmp_path}/file"}))
    session.set_trigger(session.settings.with_options({"trigger": "overrun"}))
    until(session, lambda: session.triggered_ns is not None)
    session.change(session.settings.with_options({"buffers": "4"}))
    until(session, lambda: session.history.setup.settings.buffers == 4)
    assert session.settings.trigger == "overrun"


def test_run_needs_a_folder(qmon):
    done = qmon("run", "--trigger", "overrun")
    assert done.returncode == 2 and "--trigger-folder" in done.stderr


def test_run_saves_a_capture_with_a_real_picture(qmon, tmp_path):
    lossy = ("--workload=copy", "--rate=200", "--buffers=1", "--records=40")
    done = qmon("run", *lossy, "--trigger=overrun", "--trigger-folder=night", "--record=all.qmon", "--json")
    assert done.returncode == 3 and "with a picture" in done.stderr, done.stderr
    (picture,) = tmp_path.glob("night/*.png")
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert qmon("report", "all.qmon", "--json").json == done.json
