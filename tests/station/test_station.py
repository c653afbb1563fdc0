import stat
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from qmon.analysis.status import State
from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.client.survey import survey
from qmon.ipc.channel import Channel
from qmon.model.errors import BadInput, Failure
from qmon.station.link import local, protocol, server
from tests.stations import answer_to, eventually, set_options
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
    with pytest.raises(BadInput, match="is running"):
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
