"""Files of window.ini that earlier versions wrote."""

import shutil

import pytest
from PySide6.QtCore import QSettings
from PySide6.QtWidgets import QLabel

from tests.released.fixtures import FOLDER


def test_a_version_1_layout_keeps_its_theme_choices_and_panel_sizes(open_window, tmp_path, qapp):
    path = shutil.copy(FOLDER / "window.ini", tmp_path)
    window = open_window(QSettings(str(path), QSettings.Format.IniFormat), running=False)
    qapp.processEvents()
    monitor = window.monitor
    assert window.theme_name == "light" and window.beep.isChecked() and monitor.panel.view.shows_buffers
    assert window.height() == 700
    assert monitor.docks["timeline"].height() / monitor.height() == pytest.approx(0.675, abs=0.03)
    assert monitor.docks["tuning"].width() == pytest.approx(286, abs=4)


def test_a_version_2_layout_keeps_its_places_tabs_and_closed_panels(open_window, tmp_path, qapp):
    path = shutil.copy(FOLDER.parent / "0fbe6c7" / "window.ini", tmp_path)
    window = open_window(QSettings(str(path), QSettings.Format.IniFormat), running=False)
    window.resize(1366, 720)
    qapp.processEvents()
    docks = window.monitor.docks
    on_screen = {name for name, dock in docks.items() if dock.is_on_screen}
    assert window.theme_name == "light" and on_screen == {"tuning", "timeline", "events", "data"}
    window.monitor.set_available("advice", True)
    qapp.processEvents()
    assert docks["advice"].x() == docks["tuning"].x() and docks["advice"].y() > docks["tuning"].y()
    assert docks["trends"] in window.monitor.tabifiedDockWidgets(docks["events"]) and not docks["waits"].is_wanted
    docks["band"].setWidget(QLabel("The whole band"))
    window.monitor.set_available("band", True)  # that version had no such panel
    qapp.processEvents()
    assert docks["band"].is_on_screen and docks["data"].is_on_screen


def test_an_operator_who_never_moved_a_panel_gets_the_new_layout_and_keeps_their_choices(open_window, tmp_path, qapp):
    path = shutil.copy(FOLDER.parent / "a4a8a1f" / "window.ini", tmp_path)
    for _ in range(2):  # the second time, from the file that the first window wrote
        window = open_window(QSettings(str(path), QSettings.Format.IniFormat), running=False)
        window.resize(1366, 720)
        qapp.processEvents()
        docks = window.monitor.docks
        assert {name for name, dock in docks.items() if dock.is_on_screen} == {"tuning", "timeline", "trends", "data"}
        assert docks["trends"].x() == 0 and docks["trends"].width() > 800
        assert window.beep.isChecked() and not docks["waits"].is_wanted
        window.close()


def test_a_damaged_state_gives_the_default_layout(open_window, tmp_path, qapp):
    memory = QSettings(shutil.copy(FOLDER.parent / "a4a8a1f" / "window.ini", tmp_path), QSettings.Format.IniFormat)
    memory.setValue("panels", memory.value("panels").left(90))
    window = open_window(memory, running=False)
    qapp.processEvents()
    assert window.monitor.trends.isVisible() and window.monitor.panel.isVisible()
