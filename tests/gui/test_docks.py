import pytest
from PySide6.QtCore import QEvent, QPoint, QSettings, Qt
from PySide6.QtGui import QHoverEvent
from PySide6.QtWidgets import QSplitter, QTabBar, QWidget


@pytest.fixture
def memory(tmp_path):
    return QSettings(str(tmp_path / "window.ini"), QSettings.Format.IniFormat)


def test_floating_and_closed_panels_are_remembered_and_a_reset_brings_all_back(open_window, memory, qapp):
    first = open_window(memory, running=False)
    qapp.processEvents()
    places = {name: dock.geometry() for name, dock in first.monitor.docks.items() if dock.is_on_screen}
    first.monitor.docks["data"].setFloating(True)
    first.monitor.docks["timeline"].close()
    first.close()
    monitor = open_window(memory, running=False).monitor
    assert monitor.docks["data"].isFloating() and monitor.docks["data"].isVisible() and not monitor.panel.isVisible()
    monitor.window().resize(first.size())
    qapp.processEvents()
    monitor.reset()
    qapp.processEvents()
    assert {name: dock.geometry() for name, dock in monitor.docks.items() if dock.is_on_screen} == places
    assert places["data"].width() > 420 and places["data"].height() > 550


def test_a_reset_also_restores_the_place_of_a_panel_that_only_an_earlier_run_had(open_window, memory, qapp):
    first = open_window(memory, running=False)
    for name in ("data 2", "data 3"):
        first.monitor.add_panel(name, QWidget())
    qapp.processEvents()
    first.close()
    monitor = open_window(memory, running=False).monitor
    monitor.add_panel("data 2", QWidget())
    monitor.reset()
    late = monitor.add_panel("data 3", QWidget())
    qapp.processEvents()
    assert late in monitor.tabifiedDockWidgets(monitor.docks["data"])


def test_a_panel_that_version_1_left_collapsed_comes_back_by_a_reset(open_window, memory):
    splitter = QSplitter()
    for _ in range(2):
        splitter.addWidget(QWidget())
    splitter.setSizes([0, 1])
    memory.setValue("version", 1)
    memory.setValue("sidebar", splitter.saveState())
    window = open_window(memory, running=False)
    assert window.monitor.panel.isVisible() and not window.tuning.isVisible()
    window.monitor.reset()
    assert window.tuning.isVisible()


def test_the_tuning_panels_scrollbar_covers_no_value(open_window, qapp):
    window = open_window(running=False)
    dock = window.monitor.docks["tuning"]
    window.resize(900, 450)
    window.monitor.resizeDocks([dock], [1], window.tuning.sliders["rate"].slider.orientation())
    qapp.processEvents()
    area = dock.widget()
    assert area.verticalScrollBar().isVisible() and window.tuning.width() <= area.viewport().width()


def test_the_sidebar_keeps_its_width_until_the_operator_drags_it(open_window, memory, qapp, qtbot):
    window = open_window(memory, running=False)
    monitor, sidebar = window.monitor, window.monitor.docks["tuning"]
    qapp.processEvents()
    width = sidebar.width()
    window.resize(1600, 1200)
    qapp.processEvents()
    assert sidebar.width() == pytest.approx(width, abs=3)
    for available in (False, True):  # as when a file is opened, and then a run starts
        for name in ("tuning", "experiments", "tables"):
            monitor.set_available(name, available)
        qapp.processEvents()
    assert sidebar.width() == pytest.approx(width, abs=3)
    separator, shift = QPoint(sidebar.width() + 2, 300), QPoint(200, 0)
    qapp.sendEvent(monitor, QHoverEvent(QEvent.Type.HoverMove, separator, separator, separator))
    qtbot.mousePress(monitor, Qt.MouseButton.LeftButton, pos=separator)
    qtbot.mouseMove(monitor, separator + shift)
    qtbot.waitUntil(lambda: sidebar.width() > width + 150)
    qtbot.mouseRelease(monitor, Qt.MouseButton.LeftButton, pos=separator + shift)
    window.resize(1600, 1100)
    qapp.processEvents()
    assert sidebar.width() > width + 150


def test_a_new_data_panel_leaves_no_second_tab_bar_behind(open_window, qapp):
    monitor = open_window(running=False).monitor
    monitor.window().hide()
    monitor.add_panel("data 2", QWidget())
    monitor.window().show()
    qapp.processEvents()
    assert [bar.tabText(0) for bar in monitor.findChildren(QTabBar)].count("Data") == 1
