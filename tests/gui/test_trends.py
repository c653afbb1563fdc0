"""The trends, the wall display and the captions, on a run that overran and was cured."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QColor

from qmon.analysis.caption import caption
from qmon.analysis.history.figures import figures_between
from qmon.client.views.static import StaticView
from qmon.gui.timeline.marks import marks_between
from qmon.gui.timeline.scale import TimeScale, find_folds
from qmon.gui.trends.paint import place_flags
from qmon.model.messages import Changed
from qmon.model.units import format_ns
from tests.steady import PERIOD_NS, Steady

SECOND_NS = 10**9


@pytest.fixture
def history():
    """Every second record is lost from 4 s to 6 s, and then the ring grows."""
    steady = Steady()
    for first in range(0, 12_000, 200):
        if first == 6000:
            cured = replace(steady.setup, settings=replace(steady.setup.settings, buffers=64))
            steady.history.add(Changed(steady.history.now_ns, cured))
        steady.run(200, lost=range(first, first + 200, 2) if 4000 <= first < 6000 else ())
    return steady.history


@pytest.fixture
def window(open_window, history, qapp):
    window = open_window(running=False)
    window.controller.watch(StaticView(history))
    qapp.processEvents()
    return window


def test_the_first_screen_plots_the_overrun_and_its_cure_on_one_axis(window):
    canvas = window.monitor.trends.canvas
    frame = canvas.frame
    throughput, buffers = frame.trends
    assert (throughput.title, buffers.title) == ("Throughput", "Buffers in use")
    during, after = np.searchsorted(frame.times_ns, [5 * SECOND_NS, 9 * SECOND_NS])
    assert throughput.measured.values[[during, after]] == pytest.approx([500, 1000], rel=0.01)
    assert throughput.limit.values[[during, after]] == pytest.approx([1000, 1000], rel=0.01)
    assert buffers.limit.values[[during, after]].tolist() == [4, 64]
    assert [mark.text for mark in frame.marks] == ["Buffers 4 → 64"]
    image, layout = canvas.grab().toImage(), canvas.lay_out()
    for area in layout.areas:
        tops = [image.pixelColor(round(layout.x(at * SECOND_NS)), round(area.top()) + 1) for at in (3, 5, 7)]
        assert [top == QColor(window.theme.overrun) for top in tops] == [False, True, False]
    assert not window.advice.isVisible()
    window.monitor.trends.latency.click()
    assert canvas.frame.trends[-1].title == "Latency"


def test_a_click_takes_the_timeline_to_that_moment(window, qtbot):
    canvas, view = window.monitor.trends.canvas, window.monitor.panel.view
    for seconds, aside_px, exactly in ((9, 0, False), (4, -3, True)):
        x = round(canvas.lay_out().x(seconds * SECOND_NS)) + aside_px
        qtbot.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=QPoint(x, 60))
        assert not view.follows and view.start_ns == pytest.approx(seconds * SECOND_NS, rel=0.005)
        assert view.start_ns < seconds * SECOND_NS < view.end_ns or not exactly


def test_a_caption_keeps_the_figures_of_the_time_shown_apart_from_the_totals(history):
    _, settings, shown, trends, totals = caption(history, 10 * SECOND_NS, 11 * SECOND_NS, "", (0, 12 * SECOND_NS))
    assert "buffers 64" in settings
    assert shown.endswith(": 0 records lost, 1,000 records/s, latency up to 450 µs, least headroom 85%.")
    assert "1,000 records lost" in trends and "least headroom 0%. Changed: buffers 4 → 64 at " in trends
    assert totals.startswith("Whole run, with all its settings") and "1,000 dropped" in totals
    assert ": 5 records lost, 500 records/s" in caption(history, 5 * SECOND_NS, 5 * SECOND_NS + 10 * PERIOD_NS)[2]


def test_the_logbook_picture_can_include_the_trends(window, tmp_path):
    for with_trends in (True, False):
        window.files.with_trends = with_trends
        window.files.save_picture(tmp_path / "p.svg", whole_window=False)
        svg = (tmp_path / "p.svg").read_text()
        assert "Queue 1" in svg and ("Buffers in use" in svg) == ("The trends show" in svg) == with_trends


def test_the_trends_of_a_picture_reach_back_to_the_timeline(open_window):
    steady = Steady(100 * PERIOD_NS)
    for _ in range(30):
        steady.run(100)
    window = open_window(running=False)
    window.controller.watch(StaticView(steady.history))
    window.monitor.panel.view.show(100 * SECOND_NS, 101 * SECOND_NS)
    assert window.monitor.trend_frame().start_ns > 200 * SECOND_NS
    shown = window.files.picture(whole_window=False).caption
    assert any(line.startswith(f"The trends show {format_ns(220 * SECOND_NS)}") for line in shown)


@given(st.lists(st.tuples(st.integers(0, 1000), st.integers(30, 400)), min_size=1, max_size=8))
def test_each_flag_touches_its_own_moment_and_only_the_latest_covers_another(flags):
    flags.sort()
    places = place_flags(flags, 0, 1000, 40)
    assert len(flags) - 1 in places
    assert all(one[1] <= other[0] for one, other in pairwise(sorted(places.values())))
    for at, (left, right) in places.items():
        assert 0 <= left <= flags[at][0] <= right + 1 <= 1001
        assert at in (0, len(flags) - 1) or left >= flags[at - 1][0]


def test_a_ranges_rate_counts_its_results_and_not_its_arrivals():
    history = Steady().run(100, latency=50)
    assert figures_between(history, 0, 40 * PERIOD_NS).records_per_s is None
    assert figures_between(history, 60 * PERIOD_NS, 80 * PERIOD_NS).records_per_s == 1000


def test_full_screen_is_a_wall_display_and_escape_leaves_it(window, qapp, qtbot):
    size = window.size()
    window.showFullScreen()
    qapp.processEvents()
    window.resize(1920, 1080)
    for _ in range(3):  # each turn lays out one more level of widgets
        qapp.processEvents()
    wall = window.full_screen.wall
    assert wall.isVisible() and not (window.toolbar.isVisible() or window.monitor.isVisible())
    assert wall.strip.values["records lost"].text() == "1,000" and wall.strip.state.text() == window.strip.state.text()
    assert (
        wall.strip.state.fontMetrics().height() > 80
        and wall.plots.fontMetrics().height() > 2 * window.fontMetrics().height()
    )
    assert wall.plots.height() > 0.45 * window.height() and wall.plots.frame.marks
    qtbot.keyClick(window, Qt.Key.Key_Escape)
    window.resize(size)
    qapp.processEvents()
    assert window.full_screen.wall is None and window.monitor.isVisible() and window.toolbar.isVisible()


def test_chains_that_would_be_hairlines_are_drawn_wide_by_shortening_idle_time(open_window, qapp):
    history = Steady().run(1000)
    commands = history.detail.commands.rows
    arrivals_ns = commands["queued"].copy()
    for name in ("start", "end"):  # each chain now takes a hundredth of the period
        commands[name] = arrivals_ns + (commands[name] - arrivals_ns) // 40
    window = open_window(running=False)
    window.controller.watch(StaticView(history))
    panel = window.monitor.panel

    def kernel_widths():
        panel.timeline.grab()
        return [bar.rect.width() for bar in panel.timeline.scene.bars if bar.label == "busy"]

    assert len(kernel_widths()) == 3 and min(kernel_widths()) > 40
    panel.folds.click()
    assert len(kernel_widths()) >= 9 and max(kernel_widths()) <= 3


@pytest.mark.parametrize("seed", range(20))
def test_folds_hold_no_command_and_the_scale_keeps_order(seed):
    rng = np.random.default_rng(seed)
    commands = Steady().run(4).detail.commands.rows.copy()
    commands["start"] = commands["call_start"] + rng.integers(0, 30_000, len(commands))
    commands["end"] = commands["start"] + rng.integers(1, 60_000, len(commands))
    folds = find_folds(commands, 0, 5 * PERIOD_NS)
    assert len(folds) == 5
    for fold in folds:
        assert not ((commands["end"] > fold.start_ns) & (commands["start"] < fold.end_ns)).any()
    scale = TimeScale(0, 5 * PERIOD_NS, 80, 500, folds)
    edges_ns = scale.edges_ns(500)
    assert [scale.x(edge) for edge in edges_ns] == pytest.approx(np.arange(80, 581), abs=0.01)
    assert [scale.time_ns(x) for x in range(80, 581)] == pytest.approx(edges_ns, abs=1)


def test_one_move_of_a_slider_gets_one_flag():
    steady = Steady()
    for seconds, buffers in ((1, 5), (1.2, 8), (1.4, 16), (5, 32)):
        setup = replace(steady.setup, settings=replace(steady.setup.settings, buffers=buffers))
        steady.history.add(Changed(round(seconds * SECOND_NS), setup))
    texts = [mark.text for mark in marks_between(steady.history, 0, 9 * SECOND_NS)]
    assert texts == ["", "", "Buffers 4 → 16", "Buffers 16 → 32"]


def test_a_window_that_was_as_large_as_a_4k_screen_can_be_made_small_again(window, qapp):
    for size in ((3840, 2100), (1366, 720)):
        window.resize(*size)
        qapp.processEvents()
    assert window.size().toTuple() == (1366, 720)


def test_labels_cover_no_plot(window):
    canvas = window.monitor.trends.canvas
    image, layout = canvas.grab().toImage(), canvas.lay_out()
    assert not any(layout.flags.intersects(area) for area in layout.areas)
    fills = [image.pixelColor(round(layout.x(at * SECOND_NS)) + 2, round(layout.flags.bottom()) - 1) for at in (4, 6)]
    assert fills == [QColor(window.theme.overrun), QColor(window.theme.raised)]


def test_a_caption_says_when_the_totals_leave_out_delayed_records():
    steady = Steady()
    history = steady.run(200)
    assert "leave out" not in caption(history, 0, history.now_ns)[-1]
    counted = history.totals.latency_ns
    steady.run(200, latency=30)
    history.report = replace(history.report, totals=replace(history.totals, latency_ns=counted))
    totals = caption(history, 0, history.now_ns)[-1]
    assert "max 450 µs" in totals and totals.endswith("The plots include them, with latency up to 30 ms.")
