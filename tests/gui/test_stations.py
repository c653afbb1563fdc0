import os
from contextlib import closing
from dataclasses import replace

import psutil
import pytest
from PySide6.QtCore import QSettings

from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.client.views.opening import open_trace
from qmon.gui.app import destroy, timeline_first
from qmon.gui.stations.visits import KEEP, STOP
from qmon.gui.window import Window
from qmon.station.link import local
from qmon.station.link.protocol import EndStation
from tests.stations import eventually, has_gone

pytestmark = pytest.mark.own_processes


def history(window):
    return window.controller.watched.history


def test_a_run_is_kept_found_again_and_stopped(open_window, wait, questions, tmp_path):
    first = open_window(name="night", workload="copy", record=tmp_path / "a.qmon")
    station = psutil.Process(first.controller.state.pid)
    first.close()
    assert first.isVisible() and "night" in questions[0] and "a.qmon" in questions[0]
    questions.choice = KEEP
    first.close()
    wait(lambda: not first.isVisible())

    second = open_window(running=False)
    second.show_others(local.names(), instead=True)
    table = second.overview().table
    wait(lambda: table.rowCount() and table.item(0, 2).text().startswith("SIMULATED"))
    table.cellClicked.emit(0, 0)
    wait(lambda: history(second).totals.ledger.processed > history(first).totals.ledger.processed)
    assert second.monitor.isVisible() and second.controller.settings.workload == "copy"
    second.toolbar.run.click()
    wait(lambda: second.strip.state.text() == "STOPPED")
    second.close()
    wait(lambda: has_gone(station))
    with closing(open_trace(tmp_path / "a.qmon")) as recording:
        assert recording.summary()["ended"] == "stopped" and len(questions) == 2


def test_closing_waits_for_the_whole_drain(open_window, wait, questions, tmp_path):
    window = open_window(workload="copy", host_time="20ms", buffers=32, output=tmp_path / "out.bin")
    questions.choice = STOP
    window.close()
    wait(lambda: not window.isVisible())
    ledger = history(window).totals.ledger
    assert (history(window).finished.ended, ledger.aborted, local.names()) == ("stopped", 0, [])
    assert (tmp_path / "out.bin").stat().st_size == ledger.processed * 4096


def test_windows_see_each_others_changes_and_one_is_view_only(serve, open_window, wait, questions):
    station = serve()
    one, other = open_window(running=False), open_window(running=False)
    other.view_only.setChecked(True)
    for window in (one, other):
        window.controller.attach(Address("bench"))
        wait(lambda window=window: history(window).setup)
    other.controller.edit("queues", "5")
    other.toggle_run()
    assert "view only" in other.notice.words.toPlainText() and not other.tuning.isEnabled()
    one.controller.edit("queues", "3")
    wait(lambda: other.controller.settings.queues == history(other).setup.settings.queues == 3)
    one.controller.edit("record_size", "64")
    wait(lambda: "has only one" in one.notice.words.toPlainText() and one.controller.settings.record_size == 4096)
    other.view_only.setChecked(False)
    other.controller.edit("queues", "4")
    wait(lambda: history(one).setup.settings.queues == 4)
    assert "has only one" in one.notice.words.toPlainText()  # another's change does not clear it unread
    for window in (one, other):
        window.close()
    assert not (one.isVisible() or other.isVisible() or questions or station.session.stopping)


def test_the_overview_puts_the_worst_first_and_a_broken_link_is_never_green(serve, open_window, wait):
    serve("z-losing", buffers=1)
    window = open_window(name="a-calm", workload="copy", rate=10)
    window.show_page("Stations")
    window.overview().add(Address("m-absent"))
    table = window.overview().table

    def rows():
        return [(table.item(at, 1).text(), table.item(at, 0).text()) for at in range(table.rowCount())]

    wait(lambda: rows() == [("z-losing", "OVERRUN"), ("m-absent", "STALE"), ("a-calm", "KEEPING UP")])
    (station := psutil.Process(window.controller.state.pid)).suspend()
    try:
        wait(lambda: ("a-calm", "STALE") in rows() and window.strip.state.text() == "STALE")
    finally:
        station.resume()
    wait(lambda: "STALE" not in (window.strip.state.text(), dict(rows())["a-calm"]))


def test_a_setting_that_runs_code_gets_a_station_of_its_own(open_window, wait, tmp_path):
    window = open_window(name="same", workload="copy", buffers=1)
    first = window.controller.state.pid
    window.controller.edit("on_alarm", f'echo alarm > "{tmp_path / "alarm"}"')
    wait((tmp_path / "alarm").exists)
    assert local.names() == ["same"] and window.controller.state.pid != first


def test_start_does_not_replace_a_recording_unasked(run, open_window, questions, tmp_path):
    run(records=3, workload="copy", record=tmp_path / "a.qmon")
    window = open_window(running=False)
    window.controller.watch(open_trace(tmp_path / "a.qmon"), tmp_path / "a.qmon")
    window.toolbar.run.click()
    assert "a.qmon" in questions[0] and window.controller.station is None and window.toolbar.run.text() == "New run…"


def test_an_engine_in_the_windows_process_is_no_station(open_window, questions, wait):
    window = open_window(engine="thread", workload="copy")
    assert local.names() == [] and window.controller.state.pid == os.getpid()
    window.close()
    assert "Closing stops it" in questions[0]


def test_a_window_can_start_again_after_its_station_was_killed(settings, open_window, wait):
    with closing(StationClient.launch_for(settings(workload="copy"))) as launcher:
        eventually(lambda: launcher.history.setup, launcher)
        window = open_window(running=False)
        window.controller.attach(launcher.address)
        wait(lambda: history(window).setup)
        psutil.Process(launcher.state.pid).kill()
        wait(lambda: (window.strip.state.text(), window.toolbar.run.text()) == ("STALE", "Start"))
    window.toolbar.run.click()
    wait(lambda: window.controller.launched and history(window).totals.ledger.processed)


@pytest.mark.parametrize("timeline_is_shown", [True, False])
def test_the_data_plots_follow_the_first_rows(open_window, wait, timeline_is_shown):
    window = open_window(running=False)
    window.monitor.docks["timeline"].setVisible(timeline_is_shown)
    timeline_first(window)
    window.controller.start()
    wait(lambda: window.monitor.data.viewers)
    assert history(window).setup


def test_a_window_that_goes_unclosed_stops_only_its_simulator(open_window, wait, silent_source):
    window = open_window(name="simulated", workload="copy")
    simulated = window.controller.station
    live = StationClient.launch_for(replace(window.controller.settings, name="live", source=silent_source))
    window.controller.show(live)
    wait(lambda: live.state and live.state.shown)
    window.controller.visits.abandon()
    wait(lambda: not window.isVisible())
    with closing(StationClient.connect(Address("live"))) as caller:
        state = caller.await_state()
        caller.call(EndStation())
    assert state.running and not state.stopping and simulated.summary()["ended"] == "stopped"


def test_quick_changes_and_a_double_click_on_start_all_take_effect(open_window, wait):
    window, refusals = open_window(workload="copy"), []
    controller = window.controller
    controller.failed.connect(refusals.append)
    for name, text in (("queues", "3"), ("record_size", "1024"), ("record_size", "2048")):
        controller.edit(name, text)
    wait(lambda: (setup := history(window).setup) and (setup.record_bytes, setup.settings.queues) == (2048, 3))
    controller.stop()
    wait(lambda: not controller.station.busy)
    run = controller.state.run
    controller.start()
    controller.start()
    controller.edit("queues", "4")
    wait(lambda: (setup := history(window).setup) and setup.settings.queues == 4)
    assert controller.state.run == run + 1 and not any(refusals)


def test_opening_on_the_overview_keeps_the_remembered_layout(settings, qapp, tmp_path):
    widths = []
    for page in ("Monitor", "Monitor", "Stations"):
        window = Window(settings(), QSettings(str(tmp_path / "window.ini"), QSettings.Format.IniFormat))
        window.show_page(page)
        window.show()
        qapp.processEvents()
        window.show_page("Monitor")
        qapp.processEvents()
        widths.append(window.monitor.docks["tuning"].width())
        destroy(window)
    assert widths[2] == widths[1]
