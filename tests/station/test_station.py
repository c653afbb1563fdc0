import itertools
import stat
import time
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import psutil
import pytest

from qmon.analysis.history.history import History
from qmon.analysis.status import State, status
from qmon.analysis.summary import exit_status
from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.client.survey import survey
from qmon.ipc.channel import Channel
from qmon.model.changes import OptionChanges
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import Note, Notice, Started
from qmon.model.notices import NoticeKind
from qmon.model.settings import Settings
from qmon.station.link import local, protocol, server
from qmon.station.session import Session
from qmon.station.station import Station
from tests.analysis.constructed import Rig
from tests.conftest import SharedEngine
from tests.stations import BorrowedEngine, answer_to, eventually, set_options
from tests.systems import posix_only, silent_pipe


def processed(run):
    return run.history.totals.ledger.processed


def same_rows(view, station):
    pairs = zip(view.history.detail.tables, station.session.history.detail.tables, strict=True)
    return all(np.array_equal(np.sort(ours.rows), np.sort(theirs.rows)) for ours, theirs in pairs)


def test_a_late_window_has_the_history_and_sees_anothers_changes(serve, attach):
    station = serve(buffers=1)
    first = attach()
    eventually(lambda: first.history.episodes.all, first)
    assert answer_to(first, set_options(buffers=512)).error is None
    assert first.history.setup.settings.buffers == 512
    answer_to(first, protocol.AddNote("lid <open>"))
    second = attach()
    assert second.status().state == State.OVERRUN and len(second.history.setups) == 2
    answer_to(second, set_options(queues=3))
    answer_to(second, protocol.Acknowledge())
    eventually(lambda: first.state.settings.queues == 3 and first.history.account.acknowledged, first, second)
    assert first.state.windows == 2
    first.ask(protocol.EndStation())
    eventually(lambda: first.ended and second.ended, first, second)
    for view in (first, second):
        assert view.summary() == station.session.summary() and same_rows(view, station)
        assert list(view.history.log) == list(station.session.history.log)
        assert view.history.episodes.all == station.session.history.episodes.all
    assert local.names() == []


def test_a_frozen_window_costs_nothing_and_fetches_the_detail_that_it_missed(serve, attach, monkeypatch):
    monkeypatch.setattr(server, "_MAX_BEHIND", 5)
    monkeypatch.setattr(server, "_FIRST_ROWS", (40, 40))
    station = serve(rate=500, on_overrun="wait")
    view = attach()
    seen = processed(view)
    eventually(lambda: processed(station.session) > seen + 300)
    eventually(lambda: processed(view) > seen + 300, view)
    assert len(view.history.detail.missing.starts)
    monkeypatch.setattr(server, "_MAX_BEHIND", 10_000)  # on a busy machine, the window could fall behind again
    eventually(lambda: view.need(0, view.history.now_ns) or not len(view.history.detail.missing.starts), view)
    view.ask(protocol.EndStation())
    eventually(lambda: view.ended, view)
    assert same_rows(view, station) and view.history.totals.ledger == station.session.history.totals.ledger


def test_what_a_client_may_not_set_is_refused_and_the_run_goes_on(serve, attach, tmp_path):
    station = serve()
    view, settings = attach(), station.session.settings
    for command, words in (
        (set_options(on_alarm="true"), "No client can set on-alarm"),
        (set_options(source="cmd:true"), "No client can set source"),
        (protocol.StartRun(replace(settings, source="py:qmon.mock_card:MockCard")), "No client can set source"),
        (protocol.StartRun(replace(settings, on_alarm="true")), "No client can set on-alarm"),
        (protocol.StartRun(replace(settings, record_size=64)), "has only one"),
        (set_options(record_size=64), "cannot change during a run"),
        (set_options(queues=0), "from 1 to 16"),
        (set_options(kernel_time=1e9), "cannot be"),
        (set_options(workload=str(tmp_path / "absent.toml")), "refused, and the run goes on"),
        (protocol.Record(str(tmp_path)), "is a folder"),
        (protocol.Answer(), "does not know this command"),
    ):
        error = answer_to(view, command).error
        assert isinstance(error, BadInput) and words in str(error)
    assert view.running and view.state.settings == settings


@pytest.mark.parametrize(
    "sent",
    [
        "junk",
        protocol.Poll(commands=(1,)),
        protocol.Poll(commands=((1, protocol.AddNote(5)),)),
        protocol.Poll(viewport=b"x" * (2 << 20)),
    ],
)
def test_a_client_that_talks_nonsense_is_dropped(serve, sent):
    serve()
    with closing(Channel(local.connect("bench"))) as channel:
        assert channel.receive() == protocol.GREETING
        with pytest.raises((EOFError, OSError)):
            channel.send(sent)
            channel.receive()
    assert [one.state.running for one in survey()] == [True]


def test_another_version_is_named(serve, monkeypatch):
    monkeypatch.setattr(server, "GREETING", ("qmon station", 99, "7.0"))
    serve()
    with pytest.raises(BadInput, match=r"qmon 7\.0, with protocol 99"):
        StationClient.connect(Address("bench"))


def test_names(serve):
    serve()
    with pytest.raises(Failure, match="is running"):
        local.Listener("bench")
    with pytest.raises(BadInput, match="Did you mean bench"):
        local.connect("bnch")
    for text in ("../x", "a b", "", "-oOption:x", ":x", "host:"):
        with pytest.raises(BadInput):
            Address.parse(text)
    assert Address.parse("me@lab-2:Küche.1") == Address("Küche.1", "me@lab-2")


@posix_only("checks Unix permissions")
def test_the_folder_of_sockets_is_the_users_alone(monkeypatch, tmp_path):
    assert stat.S_IMODE(local.folder().stat().st_mode) == 0o700
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o755)
    (tmp_path / "link").symlink_to(local.folder())
    for name in ("open", "link"):
        monkeypatch.setenv("QMON_STATIONS", str(tmp_path / name))
        with pytest.raises(Failure, match="no one else can enter"):
            local.Listener("bench")


def test_an_experiment_does_not_share_a_live_runs_device_unasked(serve, qmon, tmp_path):
    device = serve(source=silent_pipe(tmp_path)).session.history.setup.device
    done = qmon("doctor")
    assert done.returncode == 2 and "bench" in done.stderr and "--share-device" in done.stderr
    (found,) = survey()
    assert [found.may_use(one) for one in (str(device.index), device.kind, "77", "other")] == [True, True, False, False]


def test_what_is_confirmed_is_in_force_however_requests_cross(settings):
    first = settings(workload="chain", kernel_time="50us", record_size=4096, buffers=512)
    with closing(Station(first, "bench", False, BorrowedEngine(SharedEngine.get()))) as station:
        eventually(lambda: station.session.history.setup, station)
        answers = []
        for command in (
            set_options(buffers=32),
            set_options(buffers=64),
            protocol.StartRun(replace(first, record_size=1 << 30)),
            protocol.SetOptions(OptionChanges.typed(first, [("param", "share=30")])),
            set_options(buffers=64),
        ):
            station.obey(command, lambda answer: answers.append((answer, station.session.history.setup.settings)))
        eventually(lambda: len(answers) == 5, station)
        assert [in_force.buffers for _, in_force in answers] == [32, 64, 64, 64, 64]
        assert [answer.error is None for answer, _ in answers] == [True, True, False, True, True]
        assert all(answer.settings == in_force for answer, in_force in answers if not answer.error)
        assert answers[-1][1].param == (("share", 30),) and station.run_number == 1
        records = [answer.first_record for answer, _ in answers if not answer.error]
        assert records == sorted(records)
        station.stop()
        eventually(lambda: not station.session.running, station)


def test_changes_of_different_entries_do_not_undo_each_other():
    stale = Settings(param=(("a", 1.0), ("b", 1.0)))
    first, second = (OptionChanges.typed(stale, [("param", text)]) for text in ("a=2", "b=2,c=2"))
    assert dict(second.applied_to(first.applied_to(stale)).param) == {"a": 2, "b": 2, "c": 2}
    assert first.followed_by(second).applied_to(stale) == second.applied_to(first.applied_to(stale))
    assert OptionChanges.typed(stale, [("param", "a=1")]).applied_to(first.applied_to(stale)) == stale


def test_a_failed_save_is_not_forgotten_when_a_recording_starts(serve, attach, tmp_path):
    station = serve()
    view = attach()
    station.session.tell(Notice.of(NoticeKind.FAILED, subsystem="saving", reason="The disk is full."))
    eventually(lambda: view.status().state == State.NOT_SAVING, view)
    assert answer_to(view, protocol.Record(str(tmp_path / "a.qmon"))).error is None
    assert view.status().reason == "Saving has stopped. The disk is full."
    answer_to(view, protocol.Acknowledge())
    assert not view.status().state.is_latched and exit_status(station.session.summary()) == 1


def test_a_note_is_only_a_note():
    history = History()
    history.add(Notice.of(NoticeKind.WAITING, awaited="a program to write to shm:cam"))
    history.add(Note(0, "Waiting for Godot"))
    assert status(history).reason == "Waiting for a program to write to shm:cam."


def test_a_live_runs_warning_outlasts_a_restart_until_it_is_acknowledged():
    history = History()
    history.add(Notice.of(NoticeKind.CARRIED_OVER, losses="3 packets lost before reaching qmon.", is_live=1))
    history.add(Started(Rig(live=True).setup(Settings(rate=100)), 0.0))
    assert status(history).state == State.DATA_LOST and "3 packets" in status(history).reason
    history.add(Notice.of(NoticeKind.ACKNOWLEDGED, records=0))
    assert status(history).state == State.KEEPING_UP


def test_idle_clients_cannot_keep_a_command_out(serve, monkeypatch):
    monkeypatch.setattr(server, "MAX_CLIENTS", 4)
    station = serve()
    with ExitStack() as stack:
        for _ in range(8):
            assert stack.enter_context(closing(Channel(local.connect("bench")))).receive() == protocol.GREETING
        with closing(StationClient.connect(Address("bench"))) as client:
            client.call(protocol.EndStation())
    assert station.ended


def test_a_frozen_station_is_named_promptly(monkeypatch):
    monkeypatch.setattr("qmon.client.station._FIRST_ANSWER_S", 0.2)
    with closing(local.Listener("frozen")), pytest.raises(Failure, match=r"frozen has not answered .* suspended"):
        StationClient.connect(Address("frozen"))


@posix_only("needs SIGSTOP")
def test_a_suspended_engine_is_not_blamed_on_the_driver(settings):
    ticks = itertools.count()
    with closing(Session(settings(workload="copy"), clock=lambda: time.monotonic() + next(ticks))) as session:
        eventually(lambda: session.history.setup, session)
        psutil.Process(session.engine.pid).suspend()
        eventually(lambda: not session.running, session)
    assert "suspended" in session.summary()["error"] and "driver" not in session.summary()["error"]
