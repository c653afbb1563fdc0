import os
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace

import psutil
import pytest

from qmon.analysis.history.history import History
from qmon.client.views.opening import open_trace
from qmon.model.counts import Ledger
from qmon.model.endings import Ending
from qmon.model.errors import Failure
from qmon.model.messages import Finished, Notice, Report, Started, Totals
from qmon.model.notices import NoticeKind
from qmon.model.settings import Settings
from qmon.model.trace import LOSS, Outcome, to_rows
from qmon.station import alarm_command
from qmon.station.alarm_command import AlarmCommand
from qmon.station.alarms import Alarms
from tests.analysis.constructed import Rig
from tests.stations import eventually, has_gone
from tests.systems import WINDOWS, posix_only, shell_line

S = 10**9
SLEEP = shell_line(sys.executable, "-S", "-c", "import time; time.sleep(60)")
WAITING_ALARM = """
import os, pathlib, time
here = pathlib.Path(__file__).parent
(here / os.environ["QMON_EVENT"]).touch()
while not (here / "go").exists():
    time.sleep(0.1)
"""


def append_to(log, *names):
    """A command that appends these variables to the log. cmd.exe would parse the value of %NAME% as a command line."""
    if WINDOWS:
        program = "import os, sys; print(*map(os.getenv, sys.argv[2:]), file=open(sys.argv[1], 'a'), flush=True)"
        return shell_line(sys.executable, "-S", "-c", program, log, *names)
    return f'echo "{" ".join(f"${name}" for name in names)}" >>{log}'


class WaitedAlarms:
    """Each update waits for the commands that it starts."""

    def __init__(self, command, history, tell=print, **options):
        self._command = AlarmCommand(command, tell)
        self._alarms = Alarms(self._command, "bench", history, **options)

    def update(self):
        self._alarms.update()
        self._command.wait()


def test_a_silence_quotes_the_failure_that_began_it(tmp_path):
    history, log = History(), tmp_path / "log"
    alarms = WaitedAlarms(append_to(log, "QMON_MESSAGE"), history, [].append)
    failure = Notice.of(NoticeKind.COMMAND_FAILED, cause="exit status 1")
    for second, silent_s in ((10, 0), (13, 3), (20, 0), (24, 4)):
        history.add(replace(Report(), time_ns=second * S, totals=Totals(Ledger(9, 9)), silent_ns=silent_s * S))
        if second == 10:
            history.add(failure)
        alarms.update()
    quiet = "The sender has been quiet for {} s."
    assert log.read_text().splitlines() == [f"{quiet.format(3)} {failure.text}", quiet.format(4)]


def test_once_for_an_episode_with_the_details_in_variables(tmp_path):
    history, told, log = History(), [], tmp_path / "log"
    alarms = WaitedAlarms(append_to(log, "QMON_STATION", "QMON_EVENT", "QMON_MESSAGE"), history, told.append)

    def report(second, overrun=False, upstream=0, silent_s=0):
        losses = to_rows([second, 1, 0, 0, Outcome.DROPPED, second * S, second * S] * overrun, LOSS)
        dropped = history.totals.ledger.dropped + overrun
        totals = Totals(Ledger(produced=9 + dropped, processed=9, dropped=dropped), lost_upstream=upstream)
        history.add(replace(Report(), time_ns=second * S, totals=totals, losses=losses, silent_ns=silent_s * S))
        alarms.update()

    for second in (1, 2, 3, 4, 10):
        report(second, overrun=True)
    for second, upstream in ((11, 1), (12, 2), (13, 3), (20, 4)):
        report(second, upstream=upstream)
    for second, silent_s in ((21, 1), (23, 3), (24, 4), (25, 0), (29, 4)):
        report(second, upstream=4, silent_s=silent_s)
    history.add(Finished(Ending.ERROR, Failure('the "lid" is $HOME; 100%')))
    for _ in range(2):
        alarms.update()
    lines = log.read_text().splitlines()
    assert [line.split()[1] for line in lines] == [*["overrun"] * 2, *["upstream"] * 2, *["silence"] * 2, "failure"]
    assert lines[-1] == 'bench failure the "lid" is $HOME; 100%' and told == []


def test_an_overrun_that_is_seldom_reported_is_one_episode(tmp_path):
    history, log = History(), tmp_path / "log"
    alarms = WaitedAlarms(append_to(log, "QMON_EVENT"), history)
    for count, second in enumerate((3, 6, 9), 1):
        losses = to_rows([second, 1, 0, 0, Outcome.DROPPED, (second - 3) * S, second * S], LOSS)
        history.add(Report(time_ns=second * S, totals=Totals(Ledger(count, dropped=count)), losses=losses))
        alarms.update()
    assert log.read_text().split() == ["overrun"]


@pytest.mark.parametrize(("command", "words"), [("exit 7", "exit status 7"), (f"{SLEEP} && exit 0", "timed out after")])
def test_a_command_that_fails_or_hangs_is_reported(command, words, capfd):
    told = []
    alarm = AlarmCommand(command, told.append, timeout_s=0.3 if "sleep" in command else 60)
    alarm.start("failure", {})
    alarm.wait()
    assert len(told) == 1 and words in told[0].text
    assert "Killed" not in capfd.readouterr().err


def test_the_run_does_not_wait_for_the_command(serve, tmp_path):
    (script := tmp_path / "alarm.py").write_text(WAITING_ALARM)
    station = serve(buffers=1, on_alarm=shell_line(sys.executable, "-S", script))
    eventually((tmp_path / "overrun").exists)
    seen = station.session.history.totals.ledger.processed
    eventually(lambda: station.session.history.totals.ledger.processed > seen + 5)
    (tmp_path / "go").touch()


def test_a_settings_file_sets_no_alarm_unasked(qmon, tmp_path):
    (tmp_path / "s.toml").write_text('on-alarm = "mkdir ran"\nsource = "absent.wav"')
    done = qmon("run", "--config", "s.toml")
    assert done.returncode == 2 and "--on-alarm" in done.stderr and not (tmp_path / "ran").exists()
    assert qmon("run", "--config", "s.toml", "--on-alarm", "mkdir ran").returncode == 2 and (tmp_path / "ran").exists()


def test_a_source_that_never_appears_is_silence(tmp_path):
    history, now_s, log = History(), [0.0], tmp_path / "log"
    alarms = WaitedAlarms(append_to(log, "QMON_EVENT", "QMON_MESSAGE"), history, print, clock=lambda: now_s[0])
    for now_s[0] in (0, 60, 100, 109, 111, 500):
        if now_s[0] == 100:  # until then it was building kernels
            history.add(Notice.of(NoticeKind.WAITING, awaited="a program to write to shm:card"))
        alarms.update()
    assert log.read_text() == "silence No data has arrived for 11 s. Waiting for a program to write to shm:card.\n"


@pytest.mark.parametrize(
    ("live", "duration", "ended", "events"),
    [
        (True, 100, "end of source", ["held", "held", "ended"]),
        (True, 100, "stopped", ["held", "held"]),
        (True, None, "end of source", ["held", "held"]),
        (False, 100, "end of source", []),
    ],
)
def test_a_live_source_that_is_held_or_ends_early(tmp_path, live, duration, ended, events):
    history, log = History(), tmp_path / "log"
    log.touch()
    alarms = WaitedAlarms(append_to(log, "QMON_EVENT"), history, print)
    history.add(Started(Rig(live=live).setup(Settings(rate=100, duration=duration)), 0.0))
    held_s = {1: 0, 2: 1, 3: 2, 4: 3, 8: 3, 9: 4}
    reports = [Report(time_ns=second * S, totals=Totals(held_ns=held * S)) for second, held in held_s.items()]
    for message in (*reports, Finished(Ending(ended)), Notice("Later.")):
        history.add(message)
        alarms.update()
    assert log.read_text().split() == events


def test_the_command_is_in_nothing_that_gets_shared(run, tmp_path):
    options = {"output": tmp_path / "a.h5", "record": tmp_path / "a.qmon", "on_alarm": "notify --token SECRET"}
    session = run(workload="copy", records=3, rate="max", **options)
    with closing(open_trace(tmp_path / "a.qmon")) as recording:
        shared = [str(session.summary()), str(recording.history.setup), (tmp_path / "a.h5").read_text("latin-1")]
    assert all("(not shown)" in text and "SECRET" not in text for text in shared)


def test_a_hung_command_does_not_keep_a_stopped_station(monkeypatch):
    monkeypatch.setattr(alarm_command, "_GRACE_S", 0.1)
    told = []
    alarm = AlarmCommand(SLEEP, told.append)
    alarm.start("overrun", {})
    alarm.hurry()
    alarm.wait()
    assert "was killed" in told[0].text


KILLED_STATION = """
import os, sys, time
from qmon.station.alarm_command import AlarmCommand
AlarmCommand("echo $$ >pid.new; mv pid.new pid; exec sleep 60", print, timeout_s=0.5).start("overrun", {})
while not os.path.exists("pid"):
    time.sleep(0.005)
os._exit(0)
"""


@posix_only("the watchdog is a shell's")
def test_a_hung_command_does_not_long_outlive_a_killed_station(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", KILLED_STATION], cwd=tmp_path, env=environment, check=True)
    with suppress(psutil.NoSuchProcess):
        command = psutil.Process(int((tmp_path / "pid").read_text()))
        end_s = time.monotonic() + 30
        assert eventually(lambda: has_gone(command)) and time.monotonic() < end_s
