"""What an operator sees without a click, and what a picture of the window shows."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest
from PySide6.QtCore import QPoint, QRect, Qt
from PySide6.QtWidgets import QStyleOptionComboBox, QWidget

from qmon.analysis.advice.advice import Advice, Assessment
from qmon.analysis.history.log import Entry
from qmon.client.views.static import StaticView
from qmon.gui.parts.widgets import label, yielding
from qmon.model.messages import Changed
from tests.steady import PERIOD_NS, Steady

EVIDENCE = "The host stalled for 48 ms, which is longer than the deadline of 15 ms. "


def is_fully_visible(widget):
    return widget.isVisible() and widget.visibleRegion().boundingRect() == widget.rect()


class Advised(StaticView):
    assessment = Assessment()

    def __init__(self, history, assessment):
        super().__init__(history)
        self.assessment = assessment


def advise(window, qapp, evidence):
    advice = [Advice(cause, "ring", evidence, "Use 64 buffers", {"buffers": "64"}, "No loss.") for cause in "abc"]
    window.controller.watch(Advised(window.controller.watched.history, Assessment("ring", tuple(advice))))
    for _ in range(2):  # the second refresh sees the sizes that the first gave
        window.controller.changed.emit()
        for _ in range(3):  # each turn lays out one more level of widgets
            qapp.processEvents()


@pytest.fixture
def steady_window(open_window):
    def steady_window(history):
        window = open_window(running=False)
        window.controller.watch(StaticView(history))
        return window

    return steady_window


def test_the_first_screen_has_the_daily_controls_and_the_first_advice_in_full(open_window, wait, qapp):
    window = open_window(source="sim:radio", workload="radio", record_size="64KiB", buffers=64)
    wait(lambda: window.monitor.data.viewers and window.tuning.parameters)
    window.controller.stop()
    wait(lambda: not window.controller.station.busy)
    advise(window, qapp, 3 * EVIDENCE)
    assert window.monitor.trends.canvas.width() > 800
    assert window.width() <= 1366 and window.height() <= 720
    viewer, first, tuning = window.monitor.data.viewers[0], window.advice.cards[0], window.tuning
    sliders = [*tuning.parameters.values(), *(tuning.sliders[name] for name in ("queues", "buffers", "batch", "rate"))]
    parts = [
        window.strip,
        window.monitor.panel.timeline,
        window.monitor.trends.canvas,
        viewer.canvas.viewport(),
        *sliders,
        tuning.consequences,
        first,
    ]
    assert [part for part in parts if not is_fully_visible(part)] == [] and is_fully_visible(first.apply)
    assert not window.advice.scroll_area.verticalScrollBar().isVisible()
    assert "kHz" in tuning.parameters["tune_khz"].slider.accessibleName()
    assert viewer.canvas.y() < 2 * viewer.display.height() and not viewer.levels.isVisible()
    viewer.display.click()
    assert viewer.levels.isVisible() and viewer.max_hold.isVisible()


def test_every_parameter_of_pulses_fits_on_a_laptops_screen(open_window, wait, qtbot):
    window = open_window(source="sim:pulses", workload="pulses")
    wait(lambda: window.monitor.data.viewers and len(window.tuning.parameters) == 5)
    assert window.width() <= 1366 and window.height() <= 720
    qtbot.waitUntil(lambda: all(map(is_fully_visible, window.tuning.parameters.values())))
    assert is_fully_visible(window.monitor.trends.canvas)


def test_the_name_of_a_device_is_whole_or_ends_in_an_ellipsis(open_window, qapp):
    box = open_window(running=False).toolbar.device
    qapp.processEvents()

    def shown(name):
        box.clear()
        box.addItem(name)
        box.setCurrentIndex(0)
        box.initStyleOption(option := QStyleOptionComboBox())
        return option.currentText

    assert shown("0: NVIDIA GeForce RTX 4090") == "0: NVIDIA GeForce RTX 4090"
    long_name = shown("0: cpu-skylake-avx512-Intel(R) Xeon(R) Platinum 8481C CPU @ 2.70GHz (CPU)")
    assert long_name.startswith("0: cpu-skylake") and long_name.endswith("…")
    assert box.fontMetrics().horizontalAdvance(long_name) < box.width()


def test_the_advice_panel_grows_for_long_advice_and_opens_the_others_on_request(open_window, qapp):
    window = open_window(running=False)
    advise(window, qapp, 12 * EVIDENCE)
    first, second, _ = window.advice.cards
    assert is_fully_visible(first) and first.evidence.height() >= first.evidence.heightForWidth(first.evidence.width())
    assert not second.evidence.isVisible()
    second.why.click()
    assert second.evidence.isVisible() and not first.evidence.isVisible()


def test_an_event_is_one_line_until_it_is_clicked(steady_window, qtbot):
    history = Steady().run(100, lost=[50])
    history.episodes.all[0].explanation = 5 * EVIDENCE
    history.log.append(Entry(history.now_ns, "error", "A <b>long</b> line, " * 40))
    window = steady_window(history)
    window.monitor.docks["events"].raise_()
    events = window.monitor.events.list

    def lines():
        heights = (events.visualItemRect(events.item(at)).height() for at in range(events.count()))
        return [height // events.fontMetrics().height() for height in heights]

    assert set(lines()) == {1} and "Overrun: 1 record lost" in events.item(1).text()
    overrun = events.visualItemRect(events.item(1)).center()
    qtbot.mouseClick(events.viewport(), Qt.MouseButton.LeftButton, pos=overrun)
    assert lines()[0] == 1 and lines()[1] > 3
    view = window.monitor.panel.view
    assert view.start_ns < 50 * PERIOD_NS < view.end_ns and not view.follows
    events.itemClicked.emit(events.item(1))
    assert set(lines()) == {1}


def test_a_picture_of_a_past_overrun_shows_the_status_and_settings_of_that_time(steady_window, tmp_path, monkeypatch):
    steady = Steady()
    history = steady.run(100, lost=[50])
    cured = replace(steady.setup, settings=replace(steady.setup.settings, buffers=64))
    history.add(Changed(history.now_ns, cured))
    steady.run(100)
    window = steady_window(history)
    window.controller.settings = cured.settings
    window.controller.acknowledge()
    buffers, shown = window.tuning.sliders["buffers"].entry.edit, []
    now = window.strip.state.text()
    render = QWidget.render
    monkeypatch.setattr(QWidget, "render", lambda *args: (shown.append(buffers.text()), render(*args)))
    window.monitor.panel.jump(50 * PERIOD_NS)
    window.files.picture(whole_window=True).save(tmp_path / "past.svg")
    texts = [text.strip() for text in ElementTree.parse(tmp_path / "past.svg").getroot().itertext()]
    assert now != "OVERRUN" and "OVERRUN" in texts and now not in texts and set(shown) == {"4"}
    assert (window.strip.state.text(), buffers.text()) == (now, "64")


def test_a_window_without_a_run_does_not_claim_to_be_starting(open_window):
    strip = open_window(running=False).strip
    assert strip.state.text() == "STOPPED" and "press Start" in strip.reason.text()


def test_a_change_of_theme_reaches_every_widget(open_window, qapp):
    window = open_window(running=False)
    qapp.processEvents()
    window.set_theme("light")
    qapp.processEvents()
    widgets = [one for one in window.findChildren(QWidget) if one.isVisible() and one.isEnabled()]
    assert {one.palette().text().color().name() for one in widgets} == {window.theme.text}


def test_panels_have_title_bars_only_when_unlocked_or_floating(open_window, qapp):
    monitor = open_window(running=False).monitor
    timeline, data = monitor.docks["timeline"], monitor.docks["data"]
    data.setFloating(True)
    qapp.processEvents()
    assert timeline.titleBarWidget() is not None and data.titleBarWidget() is None
    monitor.set_locked(False)
    assert timeline.titleBarWidget() is None


@pytest.mark.parametrize("wraps", [False, True])
def test_text_that_does_not_fit_ends_in_an_ellipsis(wraps):
    text = yielding(label(5 * EVIDENCE, wraps=wraps))
    text.setFixedSize(200, 2 * text.fontMetrics().lineSpacing())
    shown = text.fitting_text()
    needed = text.fontMetrics().boundingRect(QRect(QPoint(), text.size()), Qt.TextFlag.TextWordWrap, shown)
    assert shown.startswith("The host stalled") and shown.endswith("…") and needed.height() <= text.height()
