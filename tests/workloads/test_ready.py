"""The ready stages and the workloads that are built from them, against NumPy and SciPy."""

from pathlib import Path

import numpy as np
import pytest
import scipy.signal

from qmon.model.arrays import Axis

EVERY_STAGE = Path(__file__).with_name("every_stage.toml")


def assert_close(result, wanted, share=1e-5):
    assert result.shape == wanted.shape
    assert np.abs(result - wanted).max() <= share * np.abs(wanted).max()


def counts(*shape, high=1000):
    return np.random.default_rng(3).integers(high, size=shape).astype(np.uint16)


def running_average(values, span):
    mean, means = 0, []
    for number, value in enumerate(values, 1):
        means.append(mean := mean + (value - mean) / min(number, span))
    return np.array(means)


def along_time(frames):
    """Each row of the frames as one long signal."""
    return np.concatenate(frames, axis=-1)


def interpolated(rows, positions):
    return np.apply_along_axis(lambda row: np.interp(positions, np.arange(len(row)), row), -1, rows)


def test_every_stage(checked, tables):
    frames, random = counts(4, 2, 40), np.random.default_rng(1)
    dark, positions = random.uniform(0, 50, (2, 40)), random.uniform(-2, 42, 33)
    phase, taps = random.uniform(-900, 900, 40), [1.0, -2.0, 0.5, 4.0]
    given = tables(dark=dark, positions=positions, phase=phase, taps=taps)
    got = checked(frames, workload=EVERY_STAGE, dtype="u16", shape="2x40", table=given, batch=2)

    converted = (frames - 100.0) / 2
    doubled = 2 * (converted - dark)
    assert_close(got["doubled"], doubled)
    assert_close(got["product"], doubled * frames)
    assert_close(got["resampled"], interpolated(doubled, positions))
    assert_close(got["less"], doubled * np.exp(1j * phase) - 3)
    bins = np.fft.rfft(doubled * scipy.signal.get_window("blackmanharris", 40))
    assert_close(got["bins"], bins)
    assert_close(got["level"], 10 * np.log10((np.abs(bins) ** 2 * np.r_[1, [2] * 19, 1]).mean(axis=1)))
    assert_close(got["magnitude"], 20 * np.log10(np.abs(bins[..., 2:7])))
    tuned = along_time(doubled) * np.exp(-2j * np.pi * 0.02 * 6.5 * np.arange(160))
    assert_close(along_time(got["filtered"]), scipy.signal.lfilter(scipy.signal.firwin(45, 0.2), 1, tuned)[:, ::4])
    assert_close(along_time(got["summed"]), scipy.signal.lfilter(taps, 1, along_time(doubled)))
    assert_close(got["averaged"], running_average(doubled, 3))
    assert got["regions"].tolist() == [[frame.sum(), frame[1:2, 7:37].sum()] for frame in frames]
    assert got["counts"].tolist() == [np.histogram(frame, 10, (100, 900))[0].tolist() for frame in frames]
    assert np.array_equal(got["bytes"], np.rint(converted).clip(0, 255))
    assert_close(got["peaks"], np.maximum.accumulate(doubled.clip(0)))


def write_workload(folder, *stages, downloads):
    lines = [
        '{ name = "up", upload = "in" }',
        *stages,
        *(f'{{ name = "get {one}", download = "{one}" }}' for one in downloads),
    ]
    (path := folder / "w.toml").write_text("version = 2\nstages = [\n" + ",\n".join(lines) + "\n]")
    return path


def test_sums_and_histograms_of_more_than_one_kernels_worth(checked, tmp_path):
    path = write_workload(
        tmp_path,
        '{ name = "sums", ready = "sums", regions = [[3, 16500], [9, 1]] }',
        '{ name = "counts", ready = "histogram", input = "in", bins = 4100, low = 0.5, high = 999 }',
        downloads=("sums", "counts"),
    )
    record = counts(1, 16600, high=1001)
    (got,) = checked(record, workload=path, dtype="u16")
    assert got["sums"].tolist() == [record[0, 3:16503].sum(), record[0, 9]]
    assert np.array_equal(got["counts"], np.histogram(record, 4100, (0.5, 999))[0])


def test_ffts_of_each_radix_of_two_passes_and_of_a_prime(checked, tmp_path):
    """With real values, an even length is halved and an odd one is not."""
    sizes = (34, 1001, 4160)
    stages = [
        f'{{ name = "cut {n}", ready = "crop", input = "in", size = {n} }}, {{ name = "{n}", ready = "fft" }}'
        for n in sizes
    ]
    record = np.random.default_rng(2).normal(size=(1, 4160)).astype(np.float32)
    (got,) = checked(record, workload=write_workload(tmp_path, *stages, downloads=sizes), dtype="f32")
    for size in sizes:
        assert_close(got[str(size)], np.fft.rfft(record[0, :size].astype(float)), 2e-6)


def test_real_segments_of_a_prime_length(checked, tmp_path):
    stages = '{ name = "cut", ready = "split", size = 17 }', '{ name = "bins", ready = "fft" }'
    records = np.random.default_rng(2).normal(size=(2, 51, 2)).astype(np.float32)
    got = checked(
        records, workload=write_workload(tmp_path, *stages, downloads=["bins"]), dtype="f32", channels=2, batch=2
    )
    assert_close(got["bins"], np.fft.rfft(records.transpose(0, 2, 1).reshape(2, 2, 3, 17).astype(float)), 2e-6)


@pytest.mark.parametrize(("dtype", "size"), [("f32", 1 << 20), ("cf32", 4099)])
def test_long_ffts_are_numpys_and_the_same_to_the_bit_under_any_batch(process, tmp_path, dtype, size):
    records = np.random.default_rng(2).normal(size=(3, size * (1 + (dtype == "cf32")))).astype(np.float32)
    records = records.view(np.complex64) if dtype == "cf32" else records
    path = write_workload(tmp_path, '{ name = "bins", ready = "fft" }', downloads=["bins"])
    single, batched = (process(records, workload=path, dtype=dtype, batch=n, buffers=2)[0]["bins"] for n in (1, 2))
    assert_close(single, np.fft.fft(records.astype(complex))[:, : single.shape[1]], 2e-6)
    assert single.tobytes() == batched.tobytes()


def test_camera(process, tables):
    frames, random = counts(9, 12, 10), np.random.default_rng(1)
    dark, gain = random.uniform(0, 600, (12, 10)), random.uniform(0.5, 2, (12, 10))
    options = {"workload": "camera", "dtype": "u16", "shape": "12x10"}
    plain, history = process(frames, **options)
    assert np.array_equal(plain["image"], frames)
    assert (len(history.setup.plan.steps), history.setup.plan.state) == (3, {})
    got, history = process(frames, table=tables(dark=dark, gain=gain), param="average=4", **options)
    assert_close(got["image"], running_average((frames - dark) * gain, 4))
    assert [(one.dtype, one.shape, one.unit) for one in history.setup.plan.results] == [("float32", (12, 10), "counts")]


@pytest.mark.parametrize("points", [None, 128])
def test_oct(process, tables, points):
    frames, random = counts(3, 4, 100), np.random.default_rng(1)
    rows, given, phase = frames.astype(float), {}, 0
    if points:
        background, positions, phase = (
            random.uniform(400, 600, 100),
            np.linspace(0, 9.9, 128) ** 2,
            np.arange(128) ** 2 / 99,
        )
        given = {"table": tables(background=background, resample=positions, phase=phase)}
        rows = interpolated(rows - background, positions)
    bins = np.fft.fft(rows * scipy.signal.get_window("hann", rows.shape[-1]) * np.exp(1j * phase))
    got, history = process(frames, workload="oct", dtype="u16", shape="4x100", **given)
    assert_close(10 ** (got["image"] / 20), np.abs(bins[..., : rows.shape[-1] // 2]))
    assert [step.name for step in history.setup.plan.steps] == ["upload", "fft", "download"]


def test_radio(process):
    records = np.random.default_rng(1).integers(256, size=(6, 400, 2, 2)).astype(np.uint8)
    got, history = process(
        records, workload="radio", dtype="cu8", channels=2, sample_rate=1e6, centre_frequency=1e8, fft_size=20,
        param="tune_khz=-123.4,decimation=5,average=1",
    )  # fmt: skip
    signal = ((records / 128 - 1) @ [1, 1j]).reshape(-1, 2).T * np.exp(2j * np.pi * 0.1234 * np.arange(2400))
    baseband = scipy.signal.lfilter(scipy.signal.firwin(81, 80e3, fs=1e6), 1, signal)[:, ::5]
    assert_close(along_time(got["baseband"]), baseband)
    spectra = scipy.signal.welch(
        got["baseband"], nperseg=20, noverlap=0, detrend=False, scaling="spectrum", return_onesided=False
    )
    assert_close(got["spectrum"], spectra[1])
    spectrum, baseband, _ = history.setup.plan.results
    assert np.allclose(spectrum.axes[1].values(), 1e8 - 123400 + np.fft.fftfreq(20, 5e-6), rtol=0, atol=1e-3)
    assert baseband.axes == (Axis("channel", 2), Axis("time", 80, "s", 0, pytest.approx(5e-6)))
