from pathlib import Path

import numpy as np

from qmon.model.processing import ResultsChanged, TableStatus, TableValues
from qmon.storage.settings_file import load_settings


def test_a_dark_frame_is_captured_saved_loaded_and_cleared(open_window, wait, tmp_path):
    window = open_window(source="sim:camera", shape="16x24", workload="camera", param="average=2", buffers=16)
    controller = window.controller
    panel = window.tables
    wait(lambda: panel.rows)
    dark = panel.rows["dark"]
    assert (dark.origin.text(), panel.rows["gain"].origin.text()) == ("All 0 by default", "All 1 by default")

    dark.records.setValue(3)
    dark.capture.click()
    assert dark.origin.text() == "Capturing…" and not dark.capture.isEnabled()
    wait(lambda: dark.origin.text() == "From the mean of 3 records. Save settings keeps it.")
    window.files.save_settings_as(tmp_path / "lab.toml")
    wait((tmp_path / "lab.toml").exists)
    ((name, file),) = load_settings(tmp_path / "lab.toml").table
    assert name == "dark" and Path(file).name == "lab.dark.npy"
    dark.save_to(path := tmp_path / "my dark.npy")
    wait(path.exists)
    assert np.load(path).shape == (16, 24) and np.load(path).min() > 200
    assert np.array_equal(np.load(path), np.load(file))

    wait(lambda: dark.origin.text() == "From my dark.npy" and controller.settings.table == (("dark", str(path)),))
    dark.clear.click()
    wait(lambda: dark.origin.text() == "All 0 by default" and not controller.settings.table)
    panel.reset.click()
    wait(lambda: controller.watched.history.latest[ResultsChanged].reason == "the state was reset")


def test_a_table_of_the_wrong_size_is_reported_and_can_be_cleared_after_a_failed_start(open_window, wait, tmp_path):
    np.save(small := tmp_path / "small.npy", np.zeros((8, 12)))
    window = open_window(source="sim:camera", shape="16x24", workload="camera", buffers=16)
    controller, panel, banner = window.controller, window.tables, window.notice.words.toPlainText
    words = "The table dark needs 16 × 24 values, but small.npy has 8 × 12."
    panel.rows["dark"].fill_from(str(small))
    wait(lambda: words in banner())
    assert window.notice.isVisible() and controller.session and not controller.settings.table

    controller.stop()
    wait(lambda: not controller.station.busy)
    panel.rows["dark"].fill_from(str(small))
    assert not window.notice.isVisible()
    controller.start()
    wait(lambda: banner().startswith(words) and not controller.station.busy)
    assert (
        list(panel.rows) == ["dark", "gain"]
        and panel.rows["dark"].origin.text() == "From small.npy. Its size is checked at Start."
    )
    panel.rows["dark"].clear.click()
    assert panel.rows["dark"].load.isEnabled() and not controller.settings.table
    controller.start()
    wait(lambda: controller.watched.history.totals.ledger.processed)


def test_a_capture_outlasts_its_run_but_not_its_source(open_window, wait, tmp_path):
    window = open_window(source="sim:camera", shape="16x24", workload="camera", buffers=16)
    controller, panel = window.controller, window.tables

    def capture():
        panel.rows["dark"].records.setValue(2)
        panel.rows["dark"].capture.click()
        wait(lambda: panel.rows["dark"].origin.text() == "From the mean of 2 records. Save settings keeps it.")

    def restart():
        run = controller.state.run
        controller.stop_then(controller.start)
        wait(lambda: controller.state.run > run and controller.watched.history.totals.ledger.processed)

    capture()
    restart()
    assert panel.rows["dark"].origin.text().startswith("From the mean of 2 records")
    panel.rows["dark"].save_to(tmp_path / "lid.npy")
    wait(lambda: controller.settings.table)
    restart()
    assert panel.rows["dark"].origin.text() == "From lid.npy" and not window.notice.isVisible()
    capture()
    controller.edit("source", "sim:oct")
    dropped = "The captured table dark was for another source, so it is dropped."
    wait(lambda: any(entry.text == dropped for entry in controller.watched.history.log))


def test_settings_that_are_saved_after_stop_keep_the_capture(open_window, wait, tmp_path):
    window = open_window(source="sim:camera", shape="16x24", workload="camera", buffers=16)
    dark = window.tables.rows["dark"]
    dark.records.setValue(2)
    dark.capture.click()
    wait(lambda: window.controller.watched.history.latest_event(TableValues))
    window.controller.stop()
    wait(lambda: not window.controller.station.busy)
    window.files.save_settings_as(tmp_path / "lab.toml")
    assert 'dark = "./lab.dark.npy"' in (tmp_path / "lab.toml").read_text()
    assert np.load(tmp_path / "lab.dark.npy").min() > 200

    assert dark.origin.text() == "From the mean of 2 records. Save settings keeps it."
    dark.clear.click()
    assert dark.origin.text() == "All 0 by default"
    controller = window.controller
    run = controller.state.run
    controller.start()
    wait(lambda: controller.state.run > run and controller.watched.history.totals.ledger.processed)
    assert controller.watched.history.latest_event(TableStatus).origins == {"dark": "", "gain": ""}
