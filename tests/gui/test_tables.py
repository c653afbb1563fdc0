import numpy as np

from qmon.model.processing import ResultsChanged


def test_a_dark_frame_is_captured_saved_loaded_and_cleared(open_window, wait, tmp_path):
    window = open_window(source="sim:camera", shape="16x24", workload="camera", param="average=2", buffers=16)
    controller = window.controller
    panel = window.tables
    wait(lambda: panel.rows)
    dark = panel.rows["dark"]
    assert (dark.origin.text(), panel.rows["gain"].origin.text()) == ("All 0 by default", "All 1 by default")

    dark.records.setValue(3)
    dark.capture.click()
    wait(lambda: dark.origin.text() == "From the mean of 3 records")
    dark.save_to(path := tmp_path / "my dark.npy")
    wait(path.exists)
    assert np.load(path).shape == (16, 24) and np.load(path).min() > 200

    dark.fill_from(str(path))
    wait(lambda: dark.origin.text() == "From my dark.npy" and controller.settings.table == (("dark", str(path)),))
    dark.clear.click()
    wait(lambda: dark.origin.text() == "All 0 by default" and not controller.settings.table)
    panel.reset.click()
    wait(lambda: controller.watched.history.latest[ResultsChanged].reason == "the state was reset")
