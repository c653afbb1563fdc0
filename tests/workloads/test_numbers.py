"""Values that are not finite, very large or very small, and long runs, against float64 NumPy and SciPy."""

import numpy as np
import pytest
import scipy.signal

from qmon.model.arrays import narrowed_power
from qmon.model.errors import Failure
from tests.bare_plan import BarePlan
from tests.workloads.test_chains import SMALL_GPU
from tests.workloads.test_ready import write_workload


def welch(samples, size):
    return scipy.signal.welch(samples, nperseg=size, noverlap=0, detrend=False, scaling="spectrum")[1]


def test_an_average_leaves_out_what_is_not_finite_and_the_file_lists_those_records(saved):
    frames = np.random.default_rng(1).normal(size=(6, 4, 4)).astype(np.float32)
    frames[2, 1, 1] = np.nan
    frames[4, 2] = np.inf
    frames[:2, 0, 0] = -np.inf
    got = saved(frames, workload="camera", dtype="f32", shape="4x4", param="average=100", batch=4, lists=["nonfinite"])
    is_finite = np.isfinite(frames)
    with np.errstate(invalid="ignore"):
        wanted = np.where(is_finite, frames, 0).cumsum(axis=0) / is_finite.cumsum(axis=0)
    assert np.allclose(got["image"], wanted, atol=1e-6, equal_nan=True)
    assert got["nonfinite"].tolist() == [1, 1, 1, 0, 4, 0]
    assert got["/nonfinite"].tolist() == [0, 1, 2, 4]


def test_a_long_average_follows_a_step_that_is_smaller_than_its_rounding(device):
    frames = np.repeat(np.array([60000, 60015], np.uint16), [10_000 * 16, 30_000 * 16]).reshape(-1, 4, 4)
    bare = BarePlan(device, 16, workload="camera", dtype="u16", shape="4x4", param="average=10000", batch=999)
    assert np.allclose(bare.process(frames)["image"][-1], 60015 - 15 * 0.9999**30000, rtol=0, atol=0.004)


@pytest.mark.parametrize(("dtype", "level"), [("i32", 2**30 + 17), ("f64", 1e7 + 0.3)])
def test_wide_samples_are_exact_through_a_subtraction_and_into_a_histogram(device, tmp_path, dtype, level):
    random = np.random.default_rng(1)
    small = random.integers(50, size=(2, 64)) if dtype == "i32" else random.uniform(0, 50, (2, 64))
    records = (level + small).astype(np.int32 if dtype == "i32" else float)
    dark = level + random.integers(9, size=64)
    path = write_workload(
        tmp_path,
        '{ name = "less", ready = "subtract", operand = "dark" }',
        f'{{ name = "offset", ready = "convert", input = "in", offset = {level}, scale = 3 }}',
        f'{{ name = "counts", ready = "histogram", input = "in", low = {level}, high = {level + 40}, bins = 8 }}',
        downloads=("less", "offset", "counts"),
    )
    path.write_text(path.read_text() + "\ntables.dark.shape = 64")
    got = BarePlan(device, 64, {"dark": dark}, workload=path, dtype=dtype).process(records)
    assert np.allclose(got["less"], records - dark, rtol=1e-6, atol=1e-6)
    assert np.allclose(got["offset"], 3 * (records - level), rtol=1e-6, atol=1e-6)
    assert got["counts"].tolist() == [np.histogram(one, 8, (level, level + 40))[0].tolist() for one in records]


def test_float64_spectra_keep_each_channels_range(device):
    records = np.random.default_rng(1).normal(size=(3, 512, 4)) * [1e-21, 1, 1e21, 1e-140]
    records[1] *= 1e9
    records[0, :256] = 0
    records[2, :, 1] = 0
    records[2, 7, 2] = np.nan
    got = BarePlan(device, 512, dtype="f64", channels=4, fft_size=64, batch=2).process(records)["spectra"]
    assert got.dtype == np.float64
    assert np.allclose(got, welch(records.transpose(0, 2, 1), 64), rtol=1e-4, atol=0, equal_nan=True)


def test_raw_output_of_float64_is_float32_or_fails_with_the_cure(process, saved):
    strain = 1e-21 * np.random.default_rng(0).normal(size=(1, 512))
    assert np.allclose(saved(strain, dtype="f64", fft_size=64)["spectra"][0], welch(strain, 64), rtol=1e-4, atol=0)
    with pytest.raises(Failure, match=r"cannot hold .* add 420 to the parameter gain_db"):
        process(strain, dtype="f64", fft_size=64)
    got = process(strain, dtype="f64", fft_size=64, param="gain_db=420")[0]["spectra"]
    assert got.dtype == np.float32 and np.allclose(got[0], welch(strain, 64) * 1e42, rtol=1e-4, atol=0)
    assert narrowed_power(np.array([[1.0, 1e-60, 0, np.nan]])).dtype == np.float32


def test_float32_power_out_of_range_is_flagged_for_each_record_and_channel(saved):
    records = np.random.default_rng(0).normal(size=(4, 512, 2))
    records[0, :, 0] = 0
    records[1, :, 1] *= 1e-25
    records[1, :300, 1] = 0
    records[2, :, 0] *= 1e21
    records[3, :, 0] *= 1e-20
    got = saved(records.astype(np.float32), dtype="f32", channels=2, fft_size=64, batch=3, lists=["out_of_range"])
    assert got["/out_of_range"].tolist() == [[1, 1], [2, 0], [3, 0]]


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_a_spectrum_of_samples_that_are_not_finite_is_listed(saved, dtype):
    records = np.random.default_rng(0).normal(size=(4, 512, 2)).astype(dtype.replace("f", "float"))
    records[1, 70, 1] = np.nan
    records[3, 9, 0] = np.inf
    got = saved(records, dtype=dtype, channels=2, fft_size=64, batch=3, lists=["nonfinite"])
    assert got["/nonfinite"].tolist() == [1, 3]


def test_sums_leave_out_nan_as_sum_does(device, tmp_path):
    stages = (
        '{ name = "parts", ready = "sums", regions = [[0, 64], [5, 1]] }',
        '{ name = "whole", ready = "sum", input = "in" }',
        '{ name = "bins", ready = "fft", input = "in" }',
        '{ name = "band", ready = "sums", regions = [[1, 4]] }',
    )
    records = np.random.default_rng(0).integers(50, size=(2, 64)).astype(np.float32)
    records[0, 5] = np.nan
    path = write_workload(tmp_path, *stages, downloads=["parts", "whole", "band"])
    got = BarePlan(device, 64, workload=path, dtype="f32").process(records)
    assert got["parts"][0].tolist() == [np.nansum(records[0]), 0] == [got["whole"][0], 0]
    assert np.allclose(got["band"].ravel(), [0, np.fft.rfft(records[1])[1:5].sum()], rtol=1e-4)


def test_a_segment_does_not_feel_its_neighbours(device, tmp_path):
    stages = '{ name = "cut", ready = "split", size = 17 }', '{ name = "bins", ready = "fft" }'
    segments = np.random.default_rng(2).normal(size=(1, 4, 17)).astype(np.float32)
    segments[0, 0, 3] = np.nan
    segments[0, 2] *= 1e7
    bare = BarePlan(device, 68, workload=write_workload(tmp_path, *stages, downloads=["bins"]), dtype="f32")
    assert np.allclose(bare.process(segments)["bins"][0, 1::2], np.fft.rfft(segments[0, 1::2]), rtol=0, atol=1e-5)


def test_a_chosen_record_is_whole_ffts_and_a_given_one_says_what_is_unused(run):
    chosen = run(fft_size=60, records=1).history
    assert chosen.setup.record_bytes == 2 * 32820 and chosen.setup.plan.notices == ()
    given = run(fft_size=60, record_size=200, records=1).history
    assert any("40 of each 100 samples (40%) are unused" in entry.text for entry in given.log)


@pytest.mark.parametrize(("limits", "batches"), [({}, [70]), (SMALL_GPU, [1, 70, 200])], ids=["cpu", "gpu"])
def test_pulses(device, limits, batches):
    shots = np.random.default_rng(1).integers(-500, 500, (300, 40, 2)).astype(np.int16)
    less = (shots - shots[:, :8].mean(axis=1, keepdims=True)).transpose(0, 2, 1)
    heights = (-less).max(axis=2)
    accepted = ((heights >= 400) & (heights <= 600.5)).all(axis=1)
    counts = [[np.histogram(one, 5, (400, 600.5))[0] for one in shot] for shot in heights]
    options = {"workload": "pulses", "channels": 2, "param": "baseline=8,polarity=-1,low=400,high=600.5,bins=5"}
    got, *others = (BarePlan(device, 40, limits=limits, batch=n, **options).process(shots) for n in batches)
    assert np.array_equal(got["height"], heights) and np.array_equal(got["accepted"], accepted)
    assert np.array_equal(got["histogram"], np.cumsum(counts * accepted[:, None, None], axis=0))
    with np.errstate(invalid="ignore"):
        means = np.cumsum(less * accepted[:, None, None], axis=0) / accepted.cumsum()[:, None, None]
    assert np.allclose(got["mean"], means, rtol=0, atol=1e-3, equal_nan=True)
    assert all(other[name].tobytes() == got[name].tobytes() for other in others for name in got)


def test_the_position_of_a_maximum_is_the_first_and_leaves_out_nan(checked, tmp_path):
    records = np.random.default_rng(1).integers(50, size=(2, 5000)).astype(np.float32)
    records[0, 100] = np.nan
    late = '{ name = "late", ready = "compare", low = 130 }'
    path = write_workload(tmp_path, '{ name = "at", ready = "argmax", start = 100 }', late, downloads=["at", "late"])
    got = checked(records, workload=path, dtype="f32")
    assert np.array_equal(got["at"], 100 + np.nanargmax(records[:, 100:], axis=1))
    assert np.array_equal(got["late"], got["at"] >= 130)
