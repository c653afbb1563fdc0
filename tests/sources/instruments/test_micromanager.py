import time
from contextlib import closing

import h5py
import numpy as np
import pytest

from qmon.model.errors import BadInput, Failure
from qmon.sources.instruments.camera import Image
from qmon.sources.instruments.micromanager import MicroManagerCamera
from qmon.station.engines import start_engine
from qmon.station.session import Session
from tests.notices import news_of

pytest.importorskip("pymmcore")
pytest.importorskip("mm_test_adapters")

SMALL = "exposure=1,OnCameraCCDXSize=64,OnCameraCCDYSize=32"
CONFIGURATION = """Property,Core,Initialize,0
Device,Lab camera,DemoCamera,DCam
Device,Wheel,DemoCamera,DWheel
Property,Core,Initialize,1
Property,Core,Camera,Lab camera
ConfigGroup,Readout,Deep,Lab camera,PixelType,16bit
ConfigGroup,System,Startup,Lab camera,Binning,4
"""


@pytest.mark.parametrize(
    ("options", "form", "shape"),
    [("", ("u8", 1), (32, 64)), ("pixeltype=16bit,binning=2", ("u16", 1), (16, 32)),
     ("PixelType=32bit,roi=20x10+4+2", ("f32", 1), (10, 20)), ("PixelType=32bitRGB", ("u8", 4), (32, 64))],
)  # fmt: skip
def test_the_camera_gives_its_shape_and_type(opened, next_image, options, form, shape):
    camera = opened("mm:demo", source_options=f"{SMALL},buffer=1MiB,{options}")
    assert ((camera.info.format.dtype, camera.info.format.channels), camera.info.shape) == (form, shape)
    image, _ = next_image(camera)
    assert np.isfinite(image).all() and image.std() > 0
    assert camera.core.getExposure() == 1


def test_a_labs_configuration_is_loaded_and_its_devices_can_be_set(opened, tmp_path):
    (path := tmp_path / "lab.cfg").write_text(CONFIGURATION, newline="\r\n")
    camera = opened(f"mm:{path}", source_options="exposure=0.02s,readout=deep,wheel-state=3,photon-flux=7")
    assert (camera.info.name, camera.info.format.dtype, camera.info.shape) == ("DCam (Lab camera)", "u16", (128, 128))
    core = camera.core
    assert (core.getExposure(), core.getState("Wheel"), core.getProperty("Lab camera", "Photon Flux")) == (
        20,
        3,
        "7.0000",
    )
    assert camera.files == (path,)


@pytest.mark.parametrize(
    ("options", "words"),
    [("Bining=2", "Did you mean Binning"), ("Binning=3", "Choose from 1, 2, 4, 8"), ("exposure=long", "exposure"),
     ("roi=600x10", "512x512"), ("CameraID=a", "cannot be set"), ("camera=Other", "Camera"),
     ("Channel=DAPI", r"'Channel'. Its properties are Binning, .{,120} more. No preset groups are defined.$")],
)  # fmt: skip
def test_a_bad_option_is_named(opened, options, words):
    with pytest.raises(BadInput, match=words):
        opened("mm:demo", source_options=options)


def test_a_bad_configuration_is_named(opened, tmp_path):
    with pytest.raises(BadInput, match="no configuration file"):
        opened(f"mm:{tmp_path}/a.cfg")
    (tmp_path / "a.cfg").write_text("Device,Camera,NoSuchAdapter,Camera\n")
    with pytest.raises(Failure, match=r"NoSuchAdapter.*adapters"):
        opened(f"mm:{tmp_path}/a.cfg")


def test_images_that_the_library_drops_are_counted_by_their_numbers(opened, next_image, numbers):
    camera = opened("mm:demo", source_options="exposure=1,FastImage=1,buffer=1MiB")  # room for four
    seen, lost, end = numbers(camera), 0, time.monotonic() + 60
    while lost < 20:
        assert time.monotonic() < end
        lost += next_image(camera)[1]
        time.sleep(0.03)
    assert lost == len(set(range(seen[-1])) - set(seen))
    assert "dropped" in news_of(camera)[0]


@pytest.mark.parametrize("overflows", [1, 5])
def test_numbers_that_begin_again_as_in_version_11_are_an_overflow(opened, next_image, monkeypatch, overflows):
    camera = opened("mm:demo", source_options="buffer=1MiB")  # room for four
    numbered = [(0, 0), (1, 1), (2, 2), (0, 3 + 4 * overflows), (1, 4 + 4 * overflows)]
    images = (Image(number, np.zeros((512, 512), "u1"), 10**7 * period) for number, period in numbered)
    monkeypatch.setattr(camera, "next_image", lambda timeout_s: next(images))
    assert [next_image(camera)[1] for _ in numbered] == [0, 0, 0, 4 * overflows, 0]
    assert "overflowed" in news_of(camera)[0]


def test_a_camera_that_stops_ends_the_run_with_the_cause(opened, next_image):
    camera = opened("mm:demo", source_options=f"{SMALL},buffer=1MiB")
    next_image(camera)
    camera.core.stopSequenceAcquisition()
    with pytest.raises(Failure, match=r"stopped after \d+ images?: .*Check its cable"):
        while True:
            next_image(camera)


def test_with_loop_a_camera_that_returns_goes_on_after_a_flagged_record(opened, next_image, monkeypatch):
    monkeypatch.setattr("qmon.sources.instruments.camera._RETRY_S", 0)
    camera = opened("mm:demo", source_options=f"{SMALL},buffer=1MiB", loop=True)
    records = 1 + next_image(camera)[1]
    camera.core.stopSequenceAcquisition()
    while not camera.holes:
        lost = next_image(camera)[1]
        records += 0 if camera.holes else 1 + lost
    assert list(camera.holes) == [(records * 64 * 32,) * 2]
    assert "has reconnected" in news_of(camera)[-1]


def test_a_run_keeps_whole_images(run, tmp_path):
    options = f"{SMALL},PixelType=16bit,Mode=Noise,buffer=8MiB"
    session = run(
        source="mm:demo", source_options=options, workload="copy", records=20, buffers=32, output=tmp_path / "o"
    )
    assert (session.history.totals.ledger.processed, session.history.setup.source.shape) == (20, (32, 64))
    assert len({image.tobytes() for image in np.fromfile(tmp_path / "o", "u2").reshape(20, 32, 64)}) == 20


def test_in_a_run_each_record_has_its_images_number(settings, monkeypatch, tmp_path):
    seen, take = [], MicroManagerCamera.next_image

    def slowly(camera, timeout_s):
        time.sleep(0.02 * (len(seen) % 3 == 2))  # the library's four buffers overflow meanwhile
        if taken := take(camera, timeout_s):
            seen.append(taken[0])
        return taken

    monkeypatch.setattr(MicroManagerCamera, "next_image", slowly)
    asked = settings(
        source="mm:demo", source_options="exposure=1,FastImage=1,buffer=1MiB", workload="copy", records=200,
        buffers=200, engine="thread", output=tmp_path / "o.h5",
    )  # fmt: skip
    with closing(start_engine("thread")) as engine, closing(Session(asked, engine)) as session:
        session.wait()
    kept, ledger = [number for number in seen if number < 200], session.history.totals.ledger
    assert (ledger.produced, ledger.processed, ledger.dropped) == (200, len(kept), 200 - len(kept))
    with h5py.File(tmp_path / "o.h5") as file:
        assert file["record"][:].tolist() == kept != list(range(200))


def test_closing_frees_the_buffer_and_keeps_the_core_for_the_next_run(opened, next_image):
    camera = opened("mm:demo", source_options=f"{SMALL},buffer=8MiB")
    next_image(camera)
    camera.close()
    assert (camera.core.getCircularBufferMemoryFootprint(), camera.core.getLoadedDevices()) == (1, ("Core",))
    again = opened("mm:demo", source_options=f"{SMALL},buffer=8MiB")
    assert again.core is camera.core and not again.core.thisown
    assert next_image(again)[1] == 0
