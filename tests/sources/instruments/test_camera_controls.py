"""Exposure and gain, at the start and during a run."""

import h5py
import numpy as np
import pytest

from qmon.model.errors import BadInput
from qmon.model.processing import CameraChanged
from qmon.sources.instruments import gentl
from tests.notices import news_of

pytest.importorskip("pymmcore")
pytest.importorskip("mm_test_adapters")

SMALL = "OnCameraCCDXSize=64,OnCameraCCDYSize=32,PixelType=16bit,buffer=8MiB"


def adjusted(camera, next_image, exposure_s, gain):
    adjusting = camera.adjust(exposure_s, gain)
    next_image(camera)
    return adjusting.result(0)


def test_the_camera_gives_its_controls_and_its_bit_depth(opened):
    options = f"{SMALL},camera-bitdepth=12,exposure=7"
    info = opened("mm:demo", source_options=options, exposure="3ms", gain=2).info
    assert (info.bit_depth, info.camera.exposure_s, info.camera.gain) == (12, 0.003, 2)
    assert (info.camera.exposure_range_s, info.camera.gain_range) == ((0, 10), (-5, 8))


@pytest.mark.parametrize(("exposure_s", "gain", "words"), [(0.002, 99, "Gain cannot be"), (20, 3, "from 0 s to 10 s")])
def test_a_refused_value_changes_neither_control(opened, next_image, exposure_s, gain, words):
    camera = opened("mm:demo", source_options=SMALL, exposure="1ms")
    with pytest.raises(BadInput, match=words):
        adjusted(camera, next_image, exposure_s, gain)
    assert camera.controls() == camera.info.camera


def test_a_camera_that_reconnects_gets_the_latest_values(opened, next_image, monkeypatch):
    monkeypatch.setattr("qmon.sources.instruments.camera._RETRY_S", 0)
    camera = opened("mm:demo", source_options=SMALL, exposure="1ms", loop=True)
    after = adjusted(camera, next_image, 0.002, 3).after
    camera.core.stopSequenceAcquisition()
    while not camera.holes:
        next_image(camera)
    assert camera.controls() == after != camera.info.camera


def test_a_genicam_camera_is_adjusted_while_it_runs(opened, next_image, monkeypatch):
    """The simulated camera has neither control, so one of its other features stands in."""
    pytest.importorskip("harvesters")
    with pytest.raises(BadInput, match="no gain to set"):
        opened("gentl:demo", gain=1)
    monkeypatch.setattr(gentl, "_GAIN_NAMES", ("Gain", "BouncingBallSize"))
    camera = opened("gentl:demo", source_options="Width=128,Height=120,buffer=1MiB")
    low, high = camera.info.camera.gain_range
    next_image(camera)
    assert (adjusted(camera, next_image, None, low).after.gain, camera.info.bit_depth) == (low, 8)
    with pytest.raises(BadInput, match="BouncingBallSize cannot be"):
        adjusted(camera, next_image, None, high + 1)
    with pytest.raises(BadInput, match="no exposure time"):
        adjusted(camera, next_image, 0.001, None)
    assert not [text for text in news_of(camera) if "dropped" not in text]


def test_the_marks_enclose_the_first_image_with_a_new_exposure(start, until, tmp_path):
    session = start(
        source="mm:demo", source_options=SMALL, exposure="2ms", workload="copy", buffers=64, output=tmp_path / "o.h5"
    )
    history = session.history
    until(session, lambda: history.totals.ledger.processed > 3)
    session.change(session.settings.with_options({"exposure": "10ms"}))
    until(session, lambda: history.setup.settings.exposure == 0.01)
    change = history.latest_event(CameraChanged)
    until(session, lambda: history.totals.ledger.processed > change.certain + 2)
    session.stop()
    session.wait()
    with h5py.File(tmp_path / "o.h5") as file:
        means = file["results"][:].view("u2").reshape(len(file["record"]), -1).mean(axis=1)
        marked = file["changes"]["record"].tolist()
    is_brighter = means > 2 * means[0]
    assert not is_brighter[: change.earliest].any() and is_brighter[change.certain :].all()
    assert marked == [change.earliest, change.certain]
    assert change.controls.exposure_s == 0.01 and np.ptp(marked) < len(means)
    assert any(f"exposure 10 ms and gain 0 from record {change.certain:,}" in entry.text for entry in history.log)


def test_a_source_that_is_no_camera_refuses_the_change(start, until):
    session = start(workload="copy", gain=1)
    until(session, lambda: any("gain are ignored" in entry.text for entry in session.history.log))
    session.change(session.settings.with_options({"gain": "2"}))
    until(session, lambda: any("has no exposure or gain" in entry.text for entry in session.history.log))
    assert session.history.setup.settings.gain == 1
