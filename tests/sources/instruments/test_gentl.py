import itertools
import logging
import signal
import time

import numpy as np
import pytest

from qmon.model.errors import BadInput, Failure
from qmon.plugin import Overflow
from qmon.sources.instruments.camera import Image
from tests.notices import news_of

gentl = pytest.importorskip("genicam.gentl")

SMALL = "Width=128,Height=120,AcquisitionFrameRate=50,buffer=1MiB"


def test_the_camera_gives_its_shape_and_a_monochrome_type(opened, next_image):
    handler = signal.getsignal(signal.SIGINT)
    camera = opened("gentl:demo", source_options=f"{SMALL},camera=1")
    assert (camera.info.name, camera.info.format.dtype, camera.info.shape) == ("Viky (1)", "u8", (120, 128))
    assert "qmon changed it to Mono8" in camera.info.notices[0]
    assert next_image(camera)[0].std() > 0
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize(
    ("options", "words"),
    [("Widht=2", "Did you mean Width"), ("width=999999", "whole number from"), ("PixelFormat=Mono99", "Mono8"),
     ("PixelFormat=RGBa8", "does not play"), ("exposure=5", "no exposure"),
     ("PayloadSize=1", "cannot be set")],
)  # fmt: skip
def test_a_bad_option_is_named(opened, options, words):
    with pytest.raises(BadInput, match=words):
        opened("gentl:demo", source_options=options)


def test_a_camera_that_is_absent_is_a_failure(opened):
    with pytest.raises(Failure, match=r"0 \(Viky\)"):
        opened("gentl:demo", source_options="camera=9")


def test_a_file_that_is_no_producer_is_named(opened, tmp_path):
    with pytest.raises(BadInput, match="no GenTL producer"):
        opened(f"gentl:{tmp_path}/a.cti")
    (tmp_path / "a.cti").write_text("text")
    with pytest.raises(BadInput, match=r"a\.cti is not a GenTL producer"):
        opened(f"gentl:{tmp_path}/a.cti")


def test_images_that_the_library_drops_are_counted_by_their_numbers(opened, next_image, numbers):
    camera = opened("gentl:demo", source_options=SMALL)
    seen, lost, end = numbers(camera), 0, time.monotonic() + 60
    while lost < 5:
        assert time.monotonic() < end
        lost += next_image(camera)[1]
        time.sleep(0.05)
    assert lost == len(set(range(seen[0], seen[-1])) - set(seen))


def test_numbers_of_16_bits_wrap_round_to_1(opened):
    camera = opened("gentl:demo")
    pairs = [(1, 65536), (3, 65534), (70000, 65536), (1, 300)]
    assert [camera.missing_before(Image(number, None), expected) for number, expected in pairs] == [0, 4, 4464, -299]


@pytest.mark.parametrize("incomplete", [{0, 1, 2, 3, 4}, {1, 2}, {3, 4}])
def test_each_incomplete_image_is_counted_once_and_at_once(opened, monkeypatch, incomplete):
    camera = opened("gentl:demo", source_options=SMALL.replace("1MiB", "16MiB"))
    fetched = itertools.count()
    monkeypatch.setattr(gentl.Buffer, "is_complete", lambda buffer: next(fetched) not in incomplete)
    into, outcomes, end = np.empty(128 * 120, np.uint8), [], time.monotonic() + 60
    while len(outcomes) < 5:
        assert time.monotonic() < end
        try:
            outcomes += ["whole"] * (camera.receive(into) > 0)
        except Overflow as overflow:
            outcomes += ["dropped"] * overflow.records
    assert outcomes == ["dropped" if index in incomplete else "whole" for index in range(5)]
    assert "packet size" in news_of(camera)[0]
    assert [stamps.position // len(into) for stamps in camera.stamps] == sorted(set(range(5)) - incomplete)


def test_a_camera_that_vanishes_ends_the_run_with_the_cause(opened, next_image):
    camera = opened("gentl:demo", source_options=SMALL)
    next_image(camera)
    camera.acquirer.data_streams[0].close()
    with pytest.raises(Failure, match=r"Viky \(0\) stopped after .*Check its cable"):
        while True:
            next_image(camera)


def test_a_timestamp_in_ticks_is_scaled_by_the_devices_frequency(opened, next_image, monkeypatch):
    monkeypatch.setattr(gentl.Buffer, "timestamp", 250)
    monkeypatch.setattr(gentl.Device, "timestamp_frequency", 125)
    camera = opened("gentl:demo", source_options=SMALL)
    next_image(camera)
    assert list(camera.stamps[0].times_ns) == [2_000_000_000]


def test_what_the_library_logs_becomes_a_notice(opened):
    camera = opened("gentl:demo")
    news_of(camera)
    logging.getLogger("harvesters.core").warning("may cause timeout")
    assert news_of(camera) == ["While reading Viky (0), a library warned: may cause timeout."]


def test_a_run_keeps_whole_images(run, tmp_path):
    options = SMALL.replace("1MiB", "128MiB")
    session = run(source="gentl:demo", source_options=options, workload="copy", records=5, output=tmp_path / "o")
    assert (session.history.totals.ledger.produced, session.history.setup.source.shape) == (5, (120, 128))
    assert np.fromfile(tmp_path / "o", "u1").reshape(-1, 120, 128).std(axis=(1, 2)).all()
