"""What a restart or a failed save must say, once and truly."""

from contextlib import closing

from qmon.analysis.summary import exit_status
from qmon.analysis.verdict import save_text, verdict_rows
from qmon.model.messages import Notice
from qmon.model.notices import NoticeKind
from qmon.station.link import local, protocol
from qmon.station.station import Station
from tests.results.test_saving import save_request
from tests.station.test_alarms import append_to
from tests.station.test_every_loss import finish, obey
from tests.stations import eventually
from tests.systems import posix_only


def verdict(station):
    return dict(verdict_rows(station.session.summary()))["Verdict"]


def test_a_kill_and_a_loss_reach_the_next_process_until_acknowledged(settings):
    endless = settings(name="relay", workload="copy", record_size=64, rate=100, on_overrun="wait", engine="process")
    path = local.folder() / "relay.handover"
    with closing(Station(endless, "relay", True)) as station:
        station.session.tell(Notice.of(NoticeKind.CARRIED_OVER, losses="3 records dropped.", is_live=1))
        eventually(path.exists, station)  # it is closed with no further step, so the file is as a kill leaves it
    with closing(Station(endless, "relay", False)) as station:
        eventually(lambda: station.session.history.totals.ledger.processed, station)
        station.stop()
        finish(station)
        text = verdict(station)
        assert "was killed" in text and "3 records dropped." in text and "Nothing was lost" not in text
        assert exit_status(station.session.summary()) == 0 and path.exists()
        obey(station, protocol.Acknowledge())
        eventually(lambda: not path.exists(), station)


@posix_only("Windows deletes no open file")
def test_a_deleted_save_raises_one_alarm_and_keeps_nothing(settings, tmp_path):
    log = tmp_path / "alarms"
    path = tmp_path / "s.h5"
    options = settings(workload="copy", rate=100, on_overrun="wait", on_alarm=append_to(log, "QMON_MESSAGE"))
    with closing(Station(options, "bench", False)) as station:
        session = station.session
        eventually(lambda: session.history.setup, station)
        obey(station, save_request(str(path), {}))
        eventually(lambda: session.summary()["saves"][0]["records"], station)
        assert save_text(session.summary()["saves"][0], has_ended=True).startswith("At least ")
        path.unlink()
        eventually(lambda: session.history.account.faults and session.history.totals.unsaved, station)
        station.stop()
        finish(station)
        assert dict(verdict_rows(session.summary()))["Kept"] == f"Nothing: the save to {path} failed."
    (message,) = log.read_text().splitlines()
    assert message.startswith("Saving has stopped.")
