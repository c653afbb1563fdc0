from dataclasses import replace
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QColor, QFontMetricsF, QWheelEvent
from PySide6.QtWidgets import QApplication

from qmon.analysis.history.silences import Silences
from qmon.analysis.status import State, Status
from qmon.client.views.static import StaticView
from qmon.gui.export import timeline_picture
from qmon.gui.panels.waits import WaitsPanel
from qmon.gui.parts.theme import load_theme
from qmon.gui.timeline.describe import describe
from qmon.gui.timeline.legend import ROW_PX, SWATCH_PX, Key, lay_out_legend
from qmon.gui.timeline.panel import TimelinePanel
from qmon.gui.timeline.past import past_status
from qmon.model.endings import Ending
from qmon.model.messages import Finished
from qmon.model.trace import SPAN, Activity
from tests.steady import PERIOD_NS, Steady

THEME = load_theme("dark")
LEFT = Qt.MouseButton.LeftButton


@pytest.fixture
def show(qtbot):
    panels = []

    def show(history):
        panels.append(panel := TimelinePanel(StaticView(history), THEME))
        panel.resize(900, 400)
        panel.show()
        panel.refresh(at_once=True)
        panel.timeline.grab()
        return panel

    yield show
    for panel in panels:
        panel.close()
        panel.deleteLater()


def pixels(panel):
    image = panel.timeline.grab().toImage()
    return np.frombuffer(image.constBits(), np.uint32).reshape(image.height(), -1).copy()


def bar_of(panel, name):
    panel.timeline.grab()
    return [bar for bar in panel.timeline.scene.bars if bar.label == name][3]


def test_it_opens_on_ten_records_and_a_steady_run_gives_a_steady_picture(show):
    steady = Steady()
    panel, pictures = show(steady.run(100)), []
    for records in (201, 333):
        steady.run(records)
        panel.refresh()
        picture, lane = pixels(panel), panel.timeline.scene.lanes["queue", 0]
        pictures.append(picture[round(lane.top) + 4])
    assert panel.view.span_ns == 10 * PERIOD_NS and panel.view.start_ns > 600 * PERIOD_NS
    assert np.array_equal(*pictures)
    assert [lane.label for lane in panel.timeline.scene.lanes.values()] == [
        "Instrument",
        "Queue 0",
        "Queue 1",
        "Device idle",
        "Host",
    ]


def test_freezing_holds_the_picture_while_the_run_goes_on(show, qtbot):
    steady = Steady()
    panel = show(steady.run(100))
    panel.freeze.click()
    start_ns = panel.view.start_ns
    steady.run(500)
    panel.refresh()
    assert panel.view.start_ns == start_ns
    panel.freeze.click()
    assert panel.view.start_ns > start_ns + 400 * PERIOD_NS


@pytest.mark.parametrize("records", [8_017, 200_000])
def test_zoomed_out_there_are_no_false_gaps_and_one_lost_record_still_shows(show, records):
    panel = show(Steady().run(records, lost=[records // 2]))
    panel.view.show(2 * PERIOD_NS, records * PERIOD_NS)
    picture, scene = pixels(panel), panel.timeline.scene
    lane, left, right = scene.lanes["queue", 0], round(scene.area.left()), round(scene.area.right())
    assert not scene.bars
    assert sum(layer.shares for layer in scene.layers[lane]).mean() == pytest.approx(0.2, abs=0.001)
    busy = np.isin(
        picture[round(lane.top) : round(lane.top + lane.height), left:right],
        [QColor(one).rgba() for one in scene.colours],
    )
    gaps = np.flatnonzero(~busy.any(axis=0))
    lost = np.flatnonzero(picture[round(scene.area.top()), left:right] == QColor(THEME.overrun).rgba())
    assert len(lost) >= 3 and abs(lost.mean() - (right - left) / 2) < 4
    assert set(gaps) <= set(lost)


def test_hovering_explains_a_command_a_gap_and_a_loss(show):
    panel = show(Steady().run(100, lost=[95]))
    scene = panel.timeline.scene
    words = describe(scene, bar_of(panel, "upload").rect.center())
    assert all(
        part in words
        for part in ("upload", "Queue", "record", "buffer", "100 µs", "64 KiB at 655 MB/s", "enqueue call")
    )
    assert "600 µs: the next record had not arrived" in describe(scene, bar_of(panel, "no record yet").rect.center())
    assert "still held record 91" in describe(
        scene, next(bar for bar in scene.bars if bar.kind == "loss").rect.center()
    )


def test_a_click_traces_a_record_and_a_double_click_zooms_in_on_it(show, qtbot):
    panel = show(Steady().run(100))
    bar = bar_of(panel, "busy")
    qtbot.mouseClick(panel.timeline, LEFT, pos=bar.rect.center().toPoint())
    assert (panel.view.record, panel.freeze.isChecked()) == (bar.record, True)
    qtbot.mouseDClick(panel.timeline, LEFT, pos=bar.rect.center().toPoint())
    assert panel.view.start_ns < bar.row["start"] < panel.view.end_ns < panel.view.start_ns + PERIOD_NS


def drag(qtbot, widget, start, end):
    qtbot.mousePress(widget, LEFT, pos=start)
    qtbot.mouseMove(widget, end)
    qtbot.mouseRelease(widget, LEFT, pos=end)


def test_cursors_snap_to_a_commands_edges(show, qtbot):
    panel = show(Steady().run(100))
    panel.cursors.click()
    rect, scene = bar_of(panel, "busy").rect, panel.timeline.scene
    for cursor, x in ((0, rect.left() + 3), (1, rect.right() - 3)):
        drag(
            qtbot,
            panel.timeline,
            QPoint(round(scene.x(panel.view.cursors_ns[cursor])), 30),
            QPoint(round(x), round(rect.center().y())),
        )
    assert np.diff(panel.view.cursors_ns) == PERIOD_NS // 5


def test_dragging_pans_and_the_wheel_zooms_about_the_pointer(show, qtbot):
    panel = show(Steady().run(1000))
    start_ns, scene = panel.view.start_ns, panel.timeline.scene
    drag(qtbot, panel.timeline, QPoint(300, 20), QPoint(700, 20))
    assert panel.view.start_ns == pytest.approx(start_ns - (scene.time_ns(700) - scene.time_ns(300)), abs=1)
    pixels(panel)
    under_ns, place = panel.timeline.scene.time_ns(300), QPointF(300, 100)
    QApplication.sendEvent(
        panel.timeline,
        QWheelEvent(
            place,
            place,
            QPoint(),
            QPoint(0, 240),
            Qt.MouseButton.NoButton,
            Qt.KeyboardModifier.NoModifier,
            Qt.ScrollPhase.NoScrollPhase,
            False,
        ),
    )
    pixels(panel)
    assert panel.view.span_ns < 6 * PERIOD_NS
    assert panel.timeline.scene.time_ns(300) == pytest.approx(under_ns, abs=10)


def test_buffer_lanes_come_on_request(show):
    panel = show(Steady().run(100))
    panel.buffers.click()
    pixels(panel)
    assert [lane.index for lane in panel.timeline.scene.lanes.values() if lane.kind == "buffer"] == [0, 1, 2, 3]


def chained(buffers, count):
    """The steady run, as if each of its records were a chain of that many."""
    steady = Steady()
    history = steady.run(2000)
    history.setups[0] = 0, replace(steady.setup, ring_buffers=buffers, chain_records=buffers // 4)
    for rows in (history.detail.fills.rows, history.detail.commands.rows):
        rows["record"] *= count
        rows["buffer"] = rows["record"] % buffers
    history.detail.fills.rows["count"] = count
    return history


@pytest.mark.parametrize(("buffers", "count"), [(16, 4), (2048, 64), (1 << 20, 1 << 16)])
def test_a_chain_shows_its_records_and_its_part_of_the_ring(show, buffers, count):
    panel = show(chained(buffers, count))
    panel.toggle_buffers()
    bar = bar_of(panel, "busy")
    scene, first = panel.timeline.scene, bar.record
    assert bar.longer[-1] == f"busy ×{count:,}"
    place = (
        f"records {first:,} to {first + count - 1:,}, buffers {first % buffers:,} to {first % buffers + count - 1:,}"
    )
    assert place in describe(scene, bar.rect.center())
    lanes = [lane for lane in scene.lanes.values() if lane.kind in ("ring", "buffer")]
    held = [one.rect for one in scene.bars if one.record == first and one.colour == THEME.in_use]
    if buffers == 16:
        assert len(held) <= count and lanes[0].kind == "buffer"
    else:
        (lane,), (rect,) = lanes, held
        assert (rect.top() - lane.top) / lane.height == pytest.approx(first % buffers / buffers, abs=0.08)
    panel.show_all()
    panel.timeline.grab()
    (layer,) = panel.timeline.scene.layers[panel.timeline.scene.lanes[lanes[0].kind, 0]]
    assert layer.shares.mean() == pytest.approx(1.45 * count / buffers, rel=0.02)


def test_a_slow_runs_reports_do_not_hide_its_records(show):
    history = Steady(period_ns=500_000_000).run(30)
    spans = np.zeros(9000, SPAN)
    spans["activity"], spans["start"] = Activity.REPORT, np.arange(9000) * 1_600_000
    spans["end"] = spans["start"] + 1000
    history.detail.spans.add(spans)
    assert sum(bar.kind == "fill" for bar in show(history).timeline.scene.bars) >= 10


def test_a_name_with_a_control_character_gives_a_valid_svg(show, tmp_path):
    steady = Steady()
    history = steady.run(100)
    history.setups[0] = 0, replace(steady.setup, stages=tuple(replace(one, name="a\x1bb") for one in history.stages))
    timeline_picture(show(history).timeline, []).save(path := tmp_path / "timeline.svg")
    assert "a?b" in "".join(ElementTree.parse(path).getroot().itertext())


@pytest.mark.parametrize("width", [450, 600, 900])
def test_the_legend_grows_to_show_every_entry(show, width):
    history = Steady().run(100, lost=[95])
    spans = np.zeros(8, SPAN)
    spans["activity"], spans["start"] = np.arange(8), 93 * PERIOD_NS + np.arange(8) * 100_000
    spans["end"] = spans["start"] + 50_000
    history.detail.spans.add(spans)
    panel = show(history)
    panel.resize(width, 400)
    panel.view.show(90 * PERIOD_NS, 100 * PERIOD_NS)
    pixels(panel)
    scene = panel.timeline.scene
    names = [entry.name for entry in scene.legend_entries if entry.key]
    assert len(names) >= 12 and names == [key.name for keys in scene.legend.values() for key in keys]
    assert all(entry.left + SWATCH_PX + entry.name_width <= panel.timeline.width() for entry in scene.legend_entries)
    assert scene.area.bottom() + (scene.legend_entries[-1].row + 1) * ROW_PX <= panel.timeline.height()


def test_a_legend_of_hundreds_of_kernels_counts_those_that_it_leaves_out(qapp):
    entries = lay_out_legend(
        {"Stages": [Key(f"kernel {at}", "red") for at in range(300)]}, 600, QFontMetricsF(qapp.font())
    )
    assert entries[-1].name == f"+{302 - len(entries)} more" and entries[-1].left + entries[-1].name_width <= 600


def test_a_driver_that_cannot_be_timed_does_not_look_idle(show):
    steady = Steady()
    history = steady.run(5000)
    history.setups[0] = 0, replace(steady.setup, timed=False)
    panel, waits = show(history), WaitsPanel()
    for zoom in (panel.fit, panel.show_all):
        zoom()
        pixels(panel)
        scene = panel.timeline.scene
        assert [lane.label for lane in scene.lanes.values()] == ["Instrument", "Device", "Host"]
        assert "Idle" not in scene.legend
        assert "cannot be trusted" in describe(scene, QPointF(400, scene.lanes["untimed", 0].top + 5))
        waits.refresh(history, panel.view, THEME)
        assert "cannot be trusted" in waits.toPlainText() and "%" not in waits.toPlainText()


def test_records_whose_estimated_start_times_overlap_are_drawn_one_after_another(show):
    history = Steady().run(100)
    history.detail.fills.rows["start"][1::2] -= PERIOD_NS // 2
    rects = [bar.rect for bar in show(history).timeline.scene.bars if bar.kind == "fill"]
    assert len(rects) >= 10 and all(one.right() <= later.left() + 1 for one, later in pairwise(rects))


def test_a_new_fit_of_the_clock_does_not_split_a_queue_into_levels(show):
    history = Steady().run(100)

    def heights():
        return [bar.rect.height() for bar in show(history).timeline.scene.bars if bar.kind == "command"]

    before = heights()
    commands = history.detail.commands.rows
    commands["start"][commands["stage"] == 1] -= 40_000
    assert before and heights() == before


@pytest.mark.parametrize("records", [20, 2000])  # single bars, and shares of a pixel
def test_a_silence_is_not_drawn_as_writing(show, records):
    history = Steady().run(records)
    history.silences = Silences(((history.now_ns // 4, history.now_ns // 2),), 1, history.now_ns // 4)
    panel = show(history)
    panel.show_all()
    picture, scene = pixels(panel), panel.timeline.scene
    lane, x = scene.lanes["instrument", 0], round(scene.x(history.now_ns * 28 // 100))
    assert picture[round(lane.top) + 4, x] == QColor(THEME.base).rgb()
    assert describe(scene, QPointF(x, lane.top + 4)).startswith("The source sent nothing for")


def test_the_whole_of_an_ended_run_is_not_an_earlier_moment(show):
    history = Steady().run(100, lost=[50])
    history.add(Finished(Ending.STOPPED))
    panel, current = show(history), Status(State.STOPPED, "")
    panel.show_all()
    assert past_status(history, panel.view, current) is None
    panel.jump(50 * PERIOD_NS)
    assert past_status(history, panel.view, current).state == State.OVERRUN
