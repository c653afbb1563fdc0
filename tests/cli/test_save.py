"""`qmon save`, the disk's forecast and alarm, and the verdict that a report opens with."""

import json
import shutil

import numpy as np
import pytest
import typer

from qmon.analysis.status import State, status
from qmon.analysis.summary import summarise
from qmon.analysis.verdict import verdict_rows
from qmon.cli.report import report
from qmon.cli.save import save
from qmon.model.errors import BadInput
from qmon.model.messages import Notice
from qmon.results.saving import series
from qmon.results.saving.forecast import LOW_S, forecast
from qmon.results.saving.space import DiskSpace
from qmon.station.alarms import Alarms
from qmon.station.metrics import Metrics
from qmon.station.session import Session
from tests.results.bench import Bench, lists_of


def test_a_station_saves_a_count_of_records_and_then_until_it_is_told_to_stop(serve, tmp_path, capsys, monkeypatch):
    serve(rate=2000, on_overrun="wait")
    monkeypatch.chdir(tmp_path)
    save("bench", "a.npy", records="500", arrays="input", as_json=True)
    said = json.loads(capsys.readouterr().out)
    assert np.load("a.npy").shape == (said["records"], 2048) == (500, 2048)
    assert lists_of(tmp_path / "a.npy")["record"][0] == said["first_record"]
    save("bench", "b.h5", split="50records")
    for arguments, words in (({"file": "c.h5"}, "still being saved"), ({"file": "c.h5", "stop": True}, "either")):
        with pytest.raises(BadInput, match=words):
            save("bench", **arguments)
    capsys.readouterr()
    save("bench", stop=True, as_json=True)
    said = json.loads(capsys.readouterr().out)
    assert sum(len(lists_of(one)["record"]) for one in tmp_path.glob("b-*.h5")) == said["records"]
    with pytest.raises(BadInput, match="no save to stop"):
        save("bench", stop=True)
    with pytest.raises(BadInput, match=r"max\(imag\) needs a result"):
        save("bench", "d.h5", keep="max(imag) > 1")


def test_a_save_during_which_the_run_lost_records_says_so(serve, tmp_path, capsys):
    serve(rate=100_000, buffers=1)
    with pytest.raises(typer.Exit) as caught:
        save("bench", str(tmp_path / "a.h5"), records="5")
    assert caught.value.exit_code == 3 and "that the run lost" in capsys.readouterr().err


@pytest.fixture
def small_disk(monkeypatch, tmp_path):
    """Makes the folder's disk seem to have this much room, less what is in the folder."""
    usage = shutil.disk_usage(tmp_path)

    def shrink(nbytes):
        def used():
            return sum(one.stat().st_size for one in tmp_path.glob("*.h5"))

        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(total=8, free=nbytes - used()))

    return shrink


@pytest.mark.parametrize(
    ("full_in_s", "planned_s", "was_low", "is_low"),
    [
        (60, None, False, True),
        (60, 50, False, False),
        (1.5 * LOW_S, 1e9, False, False),
        (1.5 * LOW_S, None, True, True),
    ],
)
def test_a_disk_is_low_well_ahead_unless_the_save_ends_first(full_in_s, planned_s, was_low, is_low):
    disk = forecast("/data", round(1000 * full_in_s), 1000, planned_s, was_low)
    assert (disk.full_in_s, disk.is_low) == (full_in_s, is_low)


@pytest.mark.parametrize(("duration", "is_warned"), [("12h", True), ("1h", False)])
def test_a_duration_that_cannot_fit_is_warned_of_at_once(tmp_path, small_disk, duration, is_warned):
    small_disk(2 * 3600 * 100 * 40)
    bench = Bench(output=tmp_path / "o.h5", duration=duration)
    disk = bench.status().disk
    bench.close()
    assert (disk.full_in_s, disk.fits, disk.is_low) == (pytest.approx(7200, rel=0.01), not is_warned, False)
    assert (
        any(isinstance(one, Notice) and "will not fit: it has 12 h to go" in one.text for one in bench.sent)
        == is_warned
    )


@pytest.mark.parametrize(("minutes", "is_low"), [(4, False), (5, True)])
def test_a_disk_that_something_else_keeps_filling_is_low(tmp_path, small_disk, monkeypatch, minutes, is_low):
    now_s = [0]
    small_disk(30 * 10**8)
    space = DiskSpace(tmp_path / "o.h5", lambda: now_s[0])
    for minute in range(1, minutes + 1):
        now_s[0] = 60 * minute
        small_disk((30 - minute) * 10**8)
        space.update()
    monkeypatch.setattr(series, "DiskSpace", lambda _: space)
    bench = Bench(output=tmp_path / "o.h5")
    disk = bench.status().disk
    bench.close()
    assert disk.is_low == is_low
    assert (disk.full_in_s == pytest.approx(25 * 60, rel=0.01)) == is_low


class Heard(list):
    def start(self, event, details):
        self.append((event, details["MESSAGE"]))


def test_a_night_on_a_small_disk_raises_the_alarm_and_its_report_names_the_disk(settings, tmp_path, small_disk, capsys):
    small_disk(1_500_000)
    options = {"workload": "copy", "record_size": 4096, "rate": 300, "buffers": 4096, "duration": "12h"}
    session = Session(settings(engine="thread", output=tmp_path / "o.h5", record=tmp_path / "n.qmon", **options))
    session.add_tap((metrics := Metrics("127.0.0.1", 0)).update)
    alarms = Alarms(heard := Heard(), "night", session.history)
    states = set()
    lows = set()
    while session.running:
        session.pump(0.05)
        alarms.update()
        lows.update(one.samples[0].value for one in metrics.collect() if one.name == "qmon_disk_low")
        states.add(status(session.history).state)
    session.wait()
    session.close()
    metrics.close()
    assert heard[0][0] == "disk" and "will be full in" in heard[0][1] and State.AT_RISK in states and 1 in lows
    rows = len(lists_of(tmp_path / "o.h5")["record"])
    report(tmp_path / "n.qmon")
    text = " ".join(capsys.readouterr().out.split())
    verdict = text[: text.index("Source SIMULATED")]
    assert verdict.startswith("Verdict The run failed at ") and "is full. qmon left room" in verdict
    assert f"Kept {rows} records" in verdict and "The output file lacks" in verdict.partition(" Lost ")[2]
    assert "was killed" not in text


def test_the_verdict_of_a_good_run(run, tmp_path):
    session = run(workload="copy", rate="max", records=6, output=tmp_path / "n.npy", split="4records")
    rows = dict(verdict_rows(summarise(session.history, session.assessment)))
    assert list(rows) == ["Verdict", "Ran", "Kept"] and rows["Verdict"] == "Nothing was lost."
    assert rows["Kept"] == f"6 records (384 KiB) in 2 files, {tmp_path / 'n-0001.npy'} to n-0002.npy."


def test_a_run_that_could_not_see_a_loss_does_not_say_that_there_was_none(run):
    summary = run(workload="copy", rate="max", records=2).summary()
    live = summary | {"source": {"kind": "LIVE", "name": "a stream"}, "held_s": 0.0}
    packets = {"received": 9, "discarded": 0, "socket_dropped": 0, "unplaced": 0}

    def verdict(**changes):
        return dict(verdict_rows(live | changes))["Verdict"]

    assert verdict(held_s=7.0).startswith("This run counted no loss. The source had to wait for 7 s.")
    assert "The packets have no numbers" in verdict(packets=packets)
    assert "The messages have no numbers" in verdict(loss_unit="message")
    assert verdict(held_s=7.0, settings=summary["settings"] | {"on-overrun": "wait"}) == "Nothing was lost."
    assert verdict(packets=packets, lost_upstream=0) == "Nothing was lost."
