import pytest
from PySide6.QtCore import QSettings
from PySide6.QtWidgets import QSplitter, QWidget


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
    assert places["data"].width() > 450 and places["data"].height() > 550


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
    splitter.setSizes([1, 0])
    memory.setValue("version", 1)
    memory.setValue("sidebar", splitter.saveState())
    window = open_window(memory, running=False)
    assert window.tuning.isVisible() and not window.advice.isVisible()
    window.monitor.reset()
    assert window.advice.isVisible()


def test_the_tuning_panels_scrollbar_covers_no_value(open_window, qapp):
    window = open_window(running=False)
    dock = window.monitor.docks["tuning"]
    window.resize(900, 450)
    window.monitor.resizeDocks([dock], [1], window.tuning.sliders["rate"].slider.orientation())
    qapp.processEvents()
    area = dock.widget()
    assert area.verticalScrollBar().isVisible() and window.tuning.width() <= area.viewport().width()
