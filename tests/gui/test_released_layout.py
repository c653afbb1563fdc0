"""The window.ini that 8500914 wrote."""

import shutil

import pytest
from PySide6.QtCore import QSettings

from tests.released.fixtures import FOLDER


def test_its_theme_choices_and_panel_sizes_are_kept(open_window, tmp_path, qapp):
    path = shutil.copy(FOLDER / "window.ini", tmp_path)
    window = open_window(QSettings(str(path), QSettings.Format.IniFormat), running=False)
    qapp.processEvents()
    monitor = window.monitor
    assert window.theme_name == "light" and window.beep.isChecked() and monitor.panel.view.shows_buffers
    assert window.height() == 700
    assert monitor.docks["timeline"].height() / monitor.height() == pytest.approx(0.675, abs=0.03)
    assert monitor.docks["tuning"].width() == pytest.approx(286, abs=4)
