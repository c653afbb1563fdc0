"""Another program in the window: its Top table, its threads' lanes and its cycle."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PySide6.QtCore import Qt

from qmon.client.views.opening import open_trace
from qmon.gui.app import draw_pictures
from qmon.gui.panels.waits import WaitsPanel
from qmon.ipc.pictures import Shot
from qmon.model.messages import ExternalTraceInfo, Report
from qmon.model.program.info import Program, StageTraits
from qmon.model.trace import COMMAND, NEVER, NONE, Activity, Stage
from qmon.programs.writer import ProgramWriter
from qmon.storage.recording.writer import RecordingWriter

MS = 1_000_000
STAGES = (Stage("copy", "upload"), Stage("<b>blur", "kernel"), Stage("preview", "kernel"))


@pytest.fixture
def recording(tmp_path):
    """3,000 frames on one thread, and 300 previews on another. The device is busy for 71% of the time."""
    program = Program((StageTraits(), StageTraits(), StageTraits(thread=1)), missed=0)
    info = ExternalTraceInfo("camera", STAGES, ("Queue 0", "Unused", "Queue 2"), program=program)
    writer = ProgramWriter(RecordingWriter(tmp_path / "a.qmon", 1 << 30), info, patient=False)
    for first in range(0, 3000, 1000):
        frames = np.arange(first, first + 1000) * MS
        rows = np.full(2100, NONE, COMMAND)
        rows["stage"] = np.repeat([0, 1, 2], [1000, 1000, 100])
        rows["queue"] = 2 * (rows["stage"] == 2)
        rows["start"] = rows["call_start"] = np.concatenate([frames, frames + MS // 5, frames[::10] + MS * 4 // 5])
        rows["call_end"] = rows["call_start"] + 1000
        rows["end"] = rows["start"] + np.array([MS // 5, MS // 2, MS // 10])[rows["stage"]]
        end_ns = (first + 1000) * MS
        writer.add(Report(commands=rows), end_ns, NEVER if first == 2000 else end_ns)
    writer.finish("done")
    return tmp_path / "a.qmon"


@pytest.fixture
def window(open_window, recording):
    window = open_window(running=False)
    window.controller.watch(open_trace(recording), recording)
    window.monitor.docks["top"].bring_forward()
    window.monitor.refresh(everything=True)
    return window


def column(window, at):
    table = window.monitor.top.table
    return [table.topLevelItem(row).text(at) for row in range(table.topLevelItemCount())]


def click(window, qtbot, name):
    table = window.monitor.top.table
    item = table.topLevelItem(column(window, 0).index(name))
    qtbot.mouseClick(table.viewport(), Qt.MouseButton.LeftButton, pos=table.visualItemRect(item).center())
    window.monitor.refresh(everything=True)


def test_the_table_follows_the_visible_range_and_sorts_by_value(window):
    assert (column(window, 0), column(window, 2)) == (["<b>blur", "copy", "preview"], ["3,000", "3,000", "300"])
    window.monitor.top.table.sortByColumn(4, Qt.SortOrder.AscendingOrder)
    window.monitor.panel.view.show(100 * MS, 120 * MS)
    window.monitor.refresh(everything=True)
    assert (column(window, 0), column(window, 2)) == (["preview", "copy", "<b>blur"], ["2", "20", "20"])


def test_a_click_marks_the_commands_and_another_clears_them(window, qtbot):
    timeline = window.monitor.panel.timeline
    timeline.view.show(100 * MS, 120 * MS)

    def colours():
        return {bar.label: bar.colour for bar in timeline.make_scene(900, 400, 1).bars if bar.kind == "command"}

    before = colours()
    click(window, qtbot, "preview")
    assert [name for name, colour in colours().items() if colour == before[name]] == ["preview"]
    timeline.grab()
    click(window, qtbot, "preview")
    assert colours() == before


def test_each_thread_has_a_lane_and_an_unused_queue_has_none(window):
    timeline = window.monitor.panel.timeline
    scene = timeline.make_scene(900, 400, 1)
    lanes = {lane.label: lane for lane in scene.lanes.values()}
    assert list(lanes) == ["Queue 0", "Queue 2", "Device idle", "Thread 0", "Thread 1"]
    first, second = (scene.layers[lanes[name]][0].shares.sum() for name in ("Thread 0", "Thread 1"))
    assert first == pytest.approx(20 * second, rel=0.01)
    timeline.view.show(100 * MS, 120 * MS)
    scene = timeline.make_scene(900, 400, 1)
    calls = [scene.lane_at(bar.rect.center().y()).label for bar in scene.bars if bar.kind == "call"]
    assert calls.count("Thread 1") == 2


def test_a_blocking_call_is_drawn_as_waiting(window):
    timeline = window.monitor.panel.timeline
    history = window.controller.watched.history
    traits = (StageTraits(blocking=True), *history.observed.program.stages[1:])
    history.add(replace(history.observed, program=replace(history.observed.program, stages=traits)))
    scene = timeline.make_scene(900, 400, 1)
    waiting = scene.theme.activity(Activity.WAIT)
    calls, waits = scene.layers[scene.lanes["host", 0]]
    assert waits.colour == waiting and waits.shares.sum() == pytest.approx(calls.shares.sum(), rel=0.01)
    assert "waiting" in [key.name for key in scene.legend["Host"]]
    timeline.view.show(100 * MS, 120 * MS)
    bars = timeline.make_scene(900, 400, 1).bars
    assert {int(bar.row["stage"]) for bar in bars if bar.kind == "call" and bar.colour == waiting} == {0}


def test_idle_time_never_takes_the_colour_of_a_cause_that_it_lacks(window):
    timeline = window.monitor.panel.timeline
    scene = timeline.make_scene(900, 400, 1)
    assert scene.layers[scene.lanes["idle", 0]][0].colour not in scene.theme.causes.values()
    timeline.view.show(1000 * MS, 2000 * MS)
    scene = timeline.make_scene(900, 400, 1)
    shares = {layer.name: layer.shares.mean() for layer in scene.layers[scene.lanes["idle", 0]]}
    assert shares["not enqueued"] == pytest.approx(0.29, abs=0.01)
    timeline.grab()


def test_a_marked_kernel_can_become_the_cycle(window, qtbot):
    assert "3,000 passes through <b>blur on thread 0" in window.monitor.top.loop.text()
    click(window, qtbot, "preview")
    window.monitor.top.cycle.click()
    summary = window.controller.watched.summary()
    assert (summary["records"]["processed"], summary["records_per_s"]) == (300, pytest.approx(100))


@pytest.mark.parametrize("window_ns", [None, (1000 * MS, 1100 * MS)])
def test_an_exported_window_has_the_figures_of_its_range(recording, tmp_path, monkeypatch, window_ns):
    shown = []
    monkeypatch.setattr(WaitsPanel, "setHtml", lambda panel, markup: shown.append(markup))
    draw_pictures(recording, [Shot(str(tmp_path / "a.png"), "window", window_ns)])
    assert "Device busy 71." in shown[-1] or "Device busy 70.9" in shown[-1]


def test_a_cuda_model_that_starts_slowly_shows_its_records_and_whole_names(open_window):
    path = Path(__file__).parents[1] / "programs/advice/cuda/efficientnet.qmon"
    window = open_window(running=False)
    window.controller.watch(open_trace(path), path)
    panel = window.monitor.panel
    panel.show_all()
    panel.fit()
    history = window.controller.watched.history
    assert len(history.detail.commands.between(panel.view.start_ns, panel.view.end_ns)) > 100
    waits = WaitsPanel()
    waits.refresh(history, panel.view, panel.timeline.make_scene(900, 400, 1).theme)
    names = waits.toPlainText().partition("by stage")[2].strip().splitlines()[2::3]
    assert len(set(names)) == 8
    assert set(names) <= {stage.name for stage in history.stages}


def opened_cuda(open_window, name):
    path = Path(__file__).parents[1] / f"programs/advice/cuda/{name}.qmon"
    window = open_window(running=False)
    window.controller.watch(open_trace(path), path)
    return window


def test_a_program_that_mostly_starts_up_opens_on_its_main_loop(open_window):
    window = opened_cuda(open_window, "pytorch-pageable")
    view, history = window.monitor.panel.view, window.controller.watched.history
    assert view.span_ns < history.now_ns / 20
    assert len(history.detail.commands.between(view.start_ns, view.end_ns)) > 0.9 * history.totals.commands
    assert not view.whole


def test_a_closed_item_of_advice_begins_with_its_change(open_window):
    window = opened_cuda(open_window, "graphs")
    assert window.monitor.panel.view.whole
    window.advice.refresh(window.controller.watched.assessment, False)
    assert window.advice.cards[1].summary.text().startswith("2. Process several records per command, if a record does")
