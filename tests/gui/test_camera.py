import pytest

from qmon.gui.timeline.marks import camera_marks
from qmon.model.camera import CameraControls
from qmon.model.processing import CameraChanged
from tests.steady import PERIOD_NS, Steady


def test_the_frames_in_doubt_are_marked_from_their_start_to_that_of_the_first_certain_one():
    history = Steady().run(100, lost=[72])
    for earliest, certain in ((40, 43), (70, 72), (99, 101)):  # the last has not arrived yet
        history.add(CameraChanged(CameraControls(0.02), earliest, certain))
    marks = camera_marks(history)
    assert [(mark.earliest_ns / PERIOD_NS, mark.certain_ns / PERIOD_NS) for mark in marks] == [(40, 43), (70, 73)]
    assert marks[0].text == "from 43: exposure 20 ms"


def test_exposure_is_changed_during_the_run_and_the_image_says_since_when(open_window, wait):
    pytest.importorskip("pymmcore")
    pytest.importorskip("mm_test_adapters")
    options = "OnCameraCCDXSize=64,OnCameraCCDYSize=32,PixelType=16bit,camera-bitdepth=12,buffer=8MiB"
    window = open_window(source="mm:demo", source_options=options, exposure="10ms", workload="camera")
    history, exposure = window.controller.watched.history, window.tuning.camera.sliders["exposure"]
    assert exposure.isVisible() and exposure.entry.edit.text() == "10 ms"
    exposure.edited.emit("20ms")
    wait(lambda: history.latest_event(CameraChanged) and window.monitor.data.viewers)
    viewer, change = window.monitor.data.viewers[0], history.latest_event(CameraChanged)
    wait(lambda: f"exposure 20 ms and gain 0 since record {change.certain}" in viewer.status.text())
    assert window.controller.state.run == 1 and exposure.entry.edit.text() == "20 ms" and viewer.saturation == 3890
