"""The results that `measure` and `region` add to any workload, and radio's whole band."""

import numpy as np
import pytest
import scipy.signal

from qmon.model.errors import BadInput
from qmon.model.plan import Tuner
from qmon.model.settings import Settings

CAMERA = {"workload": "camera", "dtype": "f32", "shape": "130x140"}


def test_measures_and_regions_are_numpys_and_leave_out_nan(saved):
    frames = np.random.default_rng(1).normal(50, 20, (5, 130, 140)).astype(np.float32)
    frames[1, 3, 4] = np.nan
    measure = "max(image), min( image ),mean(image),sum(input)"
    got = saved(frames, **CAMERA, measure=measure, region="spot=2,3,4x5,all=0,0,130x140", batch=2)
    assert list(got) == ["image", "max(image)", "min(image)", "mean(image)", "sum(input)", "all", "spot"]
    assert np.array_equal(got["max(image)"], np.nanmax(frames, (1, 2)))
    assert np.array_equal(got["min(image)"], np.nanmin(frames, (1, 2)))
    assert np.allclose(got["mean(image)"], np.nanmean(frames, (1, 2), float), rtol=1e-6)
    for name, part in (("sum(input)", frames), ("all", frames), ("spot", frames[:, 2:6, 3:8])):
        assert np.allclose(got[name], np.nansum(part, (1, 2), float), rtol=1e-6)


def test_the_input_is_measured_before_a_kernel_changes_it(saved):
    records = np.random.default_rng(1).integers(-999, 999, (7, 50), np.int16)
    got = saved(records, workload="chain", kernel_time="1us", measure="max(input)", batch="auto")
    assert np.array_equal(got["max(input)"], records.max(axis=1))


@pytest.mark.parametrize(("dtype", "component", "silence"), [("cu8", np.uint8, 128), ("cu16", np.uint16, 32768)])
def test_the_magnitude_of_unsigned_iq_is_measured_from_silence(saved, dtype, component, silence):
    pairs = np.random.default_rng(1).integers(-40, 40, (3, 64, 2))
    records = (pairs + silence).astype(component).reshape(3, -1)
    got = saved(records, workload="copy", dtype=dtype, measure="max(input),mean(input)")
    magnitudes = np.hypot(pairs[..., 0], pairs[..., 1])
    assert np.allclose(got["max(input)"], magnitudes.max(axis=1))
    assert np.allclose(got["mean(input)"], magnitudes.mean(axis=1))


def test_radio_gives_the_whole_band_beside_unchanged_raw_output(saved, process):
    records = np.random.default_rng(1).normal(size=(3, 128)).astype(np.float32).view(np.complex64)
    options = {"workload": "radio", "dtype": "cf32", "fft_size": 4, "sample_rate": 1e4, "centre_frequency": 1e8}
    options |= {"param": "tune_khz=1,decimation=4,average=1", "measure": "max(baseband)"}
    got = saved(records, **options)
    band = scipy.signal.welch(records, nperseg=4, noverlap=0, detrend=False, scaling="spectrum", return_onesided=False)
    assert np.allclose(got["band"], band[1])
    assert np.allclose(got["max(baseband)"], np.abs(got["baseband"]).max(axis=1))
    raw, history = process(records, **options)
    assert raw.dtype.names == ("spectrum", "baseband") and np.array_equal(raw["baseband"], got["baseband"])
    assert history.setup.plan.tuner == Tuner("band", "tune_khz", 1000, 1e8, 2000)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"measure": "max(imag)"}, "Did you mean image"),
        ({"measure": "median(image)"}, "Give max, min, mean or sum"),
        ({"region": "spot=129,0,2x2"}, "reaches outside the image, which is 130 × 140"),
        ({"region": "image=0,0,2x2"}, "a name that the workload"),
        ({"region": "spot=0,0,0x2"}, "Give NAME=ROW,COLUMN"),
        ({"region": ",".join(f"r{n}=0,0,1x1" for n in range(17))}, "the limit is 16"),
    ],
)
def test_mistakes_are_named(saved, options, words):
    with pytest.raises(BadInput, match=words):
        saved(np.zeros((1, 130, 140), np.float32), **CAMERA, **options)


def test_regions_merge_and_both_settings_survive_being_written_down():
    settings = Settings().with_options({"region": "a=1,2,3x4,b=0, 0, 1×1", "measure": "max(x),sum(y)"})
    settings = settings.with_options({"region": "a=,c=5,6,7x8"})
    assert settings.region == (("b", "0,0,1x1"), ("c", "5,6,7x8"))
    assert Settings().with_options({name: settings.text(name) for name in ("region", "measure")}) == settings


def test_the_tiny_downloads_of_measures_come_before_the_large_one(run):
    plan = run(source="sim:camera", workload="camera", shape="8x8", measure="max(image)", records=1).history.setup.plan
    assert [step.target for step in plan.steps if step.kind == "download"] == ["max(image)", plan.downloads[0].target]
    assert [step.nbytes for step in plan.downloads] == [result.nbytes for result in plan.results] == [256, 4]
