import json

import h5py
import numpy as np
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QApplication, QFileDialog

from qmon.gui.dialogs.options_form import all_options_dialog
from qmon.model.processing import CaptureTable, TableStatus


def answer(act):
    """Acts on the dialog that is about to open."""
    QTimer.singleShot(0, lambda: act(QApplication.activeModalWidget()))


def test_data_is_saved_from_the_toolbar(open_window, wait, questions, tmp_path):
    window = open_window(rate=200)
    save, seen = window.toolbar.save, []
    (tmp_path / "taken.h5").write_text("mine")

    def start(dialog):
        for name in ("absent/a", "taken", "a.wav"):
            dialog.file.setText(str(tmp_path / name))
            dialog.arrays["input"].isChecked() or dialog.arrays["input"].click()
            dialog.start.click()
            seen.append(dialog.problem.text())
        dialog.file.setText(str(tmp_path / "a"))
        dialog.start.click()

    def snapshot(dialog):
        seen.append(dialog.start.isEnabled())
        dialog.file.setText(str(tmp_path / "one.h5"))
        dialog.snapshot.click()

    wait(save.isEnabled)
    answer(start)
    save.click()
    assert "does not exist" in seen[0] and "does not write WAV" in seen[2]
    assert ("taken.h5" in questions[0], (tmp_path / "taken.h5").read_text()) == (True, "mine")
    wait(lambda: "Saving" in save.text() and not save.toolTip().startswith("<qt>0 "))
    assert "a.h5" in window.controller.at_stake()
    answer(snapshot)
    save.ask()
    wait(lambda: "Saved a snapshot" in window.message.text())
    save.click()
    wait(lambda: not save.isChecked())
    assert (seen[-1], window.controller.session is not None) == (False, True)
    with h5py.File(tmp_path / "a.h5") as file, h5py.File(tmp_path / "one.h5") as one:
        assert len(file["results"]) == len(file["input"]) > 0
        assert one["results"].shape == (1, 1, 513)


def test_a_typed_name_replaces_the_one_offered_and_enter_takes_the_snapshot(
    open_window, wait, qtbot, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    window = open_window(rate=200)
    answer(lambda dialog: (qtbot.keyClicks(dialog.file, "one.h5"), qtbot.keyClick(dialog.file, Qt.Key.Key_Return)))
    window.toolbar.save.ask(for_snapshot=True)
    wait(lambda: f"Saved a snapshot to {tmp_path / 'one.h5'}" in window.message.text())


def test_the_output_can_be_browsed_for(open_window, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(QFileDialog, "exec", lambda dialog: dialog.selectFile(str(tmp_path / "night")) or True)
    dialog = all_options_dialog(open_window(running=False), settings(), "Saving")
    dialog.forms[dialog.tabs.currentIndex()].fields["output"].browse.click()
    assert dialog.settings.output == str(tmp_path / "night.h5")


def test_a_saved_file_names_a_captured_table(open_window, wait, tmp_path):
    window = open_window(workload="camera", shape="8x8", rate=200)
    latest = window.controller.watched.history.latest
    window.controller.send(CaptureTable("dark", 2))
    wait(lambda: TableStatus in latest and latest[TableStatus].origins["dark"])
    answer(lambda dialog: (dialog.file.setText(str(tmp_path / "one.h5")), dialog.snapshot.click()))
    window.toolbar.save.ask()
    wait(lambda: "Saved a snapshot" in window.message.text())
    with h5py.File(tmp_path / "one.h5") as file:
        assert json.loads(file.attrs["tables"]) == {"dark": "the mean of 2 records"}
        assert file["tables/dark"].shape == (8, 8) and file["tables/dark"][:].any()


def test_the_toolbar_shows_that_the_output_is_being_written(open_window, wait, tmp_path):
    window = open_window(rate=200, output=tmp_path / "night.h5")
    save = window.toolbar.save
    wait(lambda: save.text().startswith("● Writing") and save.text().endswith(" records"))
    assert "written to night.h5" in save.toolTip() and "will be full in" in save.toolTip() and save.isEnabled()
    window.controller.stop()
    wait(lambda: save.text() == "Save data…")


def test_a_dragged_threshold_becomes_the_condition_of_a_save(open_window, wait, tmp_path):
    shots = np.zeros((10, 64), "<i2")
    shots[4, 5] = 1000
    shots.tofile(source := tmp_path / "in.bin")
    options = {"workload": "copy", "record_size": 128, "rate": 100, "loop": "true", "on_overrun": "wait"}
    window = open_window(source=source, measure="max(input)", **options)

    def trend():
        return next((one for one in window.monitor.data.viewers if one.subject.info.name == "max(input)"), None)

    wait(trend)
    viewer = trend()
    viewer.parentWidget().raise_()
    wait(lambda: len(viewer.times_s) and viewer.levels.range[1] > 1000)
    viewer.threshold.is_on.click()
    low, high = viewer.levels.range
    viewer.threshold.line.setValue((600 - low) / (high - low))
    viewer.threshold.line.sigDragged.emit(viewer.threshold.line)
    assert viewer.formula() == "max(input) > 600" and "max(input) > 600 keeps" in viewer.status.text()
    assert viewer.threshold.kept.any()
    seen = []

    def start(dialog):
        dialog.file.setText(str(tmp_path / "events.h5"))
        dialog.fields["records"].setText("6")
        dialog.fields["keep_before"].setText("2records")
        seen.append(dialog.needs.text())
        dialog.start.click()

    answer(start)
    viewer.threshold.save.click()
    wait(lambda: "records in 6 events to" in window.message.text())
    assert "The history takes 264 B of memory" in seen[0]
    with h5py.File(tmp_path / "events.h5") as file:
        assert (file["events"][:, 2] % 10 == 4).all()
        assert set(file["events"][:, 2]) <= set(file["record"])
