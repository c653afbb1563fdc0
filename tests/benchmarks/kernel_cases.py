"""The work that kernel_times.py times: each case's settings, its input, and its result by float64 NumPy and SciPy."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import scipy.signal

from qmon.model.samples import SampleFormat

FOLDER = tempfile.TemporaryDirectory()


@dataclass
class Case:
    words: str
    options: dict
    records: np.ndarray
    result: str
    expected: Callable[[], np.ndarray]  # of the last record
    tables: dict = field(default_factory=dict)

    @property
    def frames(self):
        form = SampleFormat(self.options.get("dtype", "i16"), self.options.get("channels", 1))
        return self.records[0].nbytes // form.frame_bytes

    @cached_property
    def wanted(self):
        return self.expected()

    def error(self, found):
        """As a share of the largest value. Levels in dB are compared as amplitudes."""
        wanted = self.wanted
        if "dB" in self.words or self.options["workload"] == "oct":
            found = 10 ** (found.astype(float) / 20)
        return np.abs(found.reshape(wanted.shape) - wanted).max() / np.abs(wanted).max()


def noise(nbytes, dtype, *last, low=0, high=120):
    dtype = np.dtype(dtype)
    count = nbytes // dtype.itemsize // int(np.prod(last))
    return np.random.default_rng(0).integers(low, high, (1, count, *last), np.int16).astype(dtype)


def by_channel(record):
    return (record @ [1, 1j] if record.shape[-1] == 2 else record[..., 0].astype(float)).T


def segments(signal, points):
    return signal[..., : signal.shape[-1] // points * points].reshape(*signal.shape[:-1], -1, points)


def welch(signal, points):
    window = scipy.signal.get_window("hann", points)
    weighted = segments(signal, points) * (window / window.sum())
    if np.iscomplexobj(signal):
        return (np.abs(scipy.fft.fft(weighted)) ** 2).mean(axis=-2)
    power = (np.abs(scipy.fft.rfft(weighted)) ** 2).mean(axis=-2)
    power[..., 1 : (points + 1) // 2] *= 2
    return power


def chain(*stages):
    """A workload of ready stages, whose last is named `out`."""
    lines = [f'{{ name = "s{at}", {stage} }}' for at, stage in enumerate(stages[:-1])]
    lines = ['{ name = "up", upload = "in" }', *lines, f'{{ name = "out", {stages[-1]} }}']
    path = Path(FOLDER.name) / f"{abs(hash(stages))}.toml"
    path.write_text(f'version = 2\nstages = [{", ".join(lines)}, {{ name = "down", download = "out" }}]')
    return path


def spectrum(nbytes, points, dtype="i16", channels=1):
    form = SampleFormat(dtype, channels)
    reach = min(9000, form.full_scale - 1) or 9000
    records = noise(
        nbytes, form.component, channels, form.components, low=form.silence - reach, high=form.silence + reach
    )
    words = f"`spectrum`, {points:,} points, {dtype}" + f", {channels} channels" * (channels > 1)
    options = {"workload": "spectrum", "fft_size": points, "dtype": dtype, "channels": channels}
    return Case(
        words, options, records, "spectra", lambda: welch(form.decode(records.ravel().view(np.uint8)).T, points)
    )


def oct(nbytes, points):
    records = noise(nbytes, np.uint16, points, low=1000, high=3000)
    tables = {
        "background": np.random.default_rng(1).uniform(1900, 2100, points),
        "resample": ((points - 1) * np.linspace(0, 1, points) ** 1.1).astype(np.float32),
        "phase": 30 * np.linspace(-1, 1, points) ** 2,
    }

    def expected():
        lines = [np.interp(tables["resample"], np.arange(points), line) for line in records[0] - tables["background"]]
        weights = scipy.signal.get_window("hann", points) * np.exp(1j * tables["phase"])
        return np.abs(scipy.fft.fft(lines * weights)[:, : points // 2])

    options = {"workload": "oct", "dtype": "u16", "shape": f"{records.shape[1]}x{points}"}
    return Case(f"`oct`, lines of {points:,}", options, records, "image", expected, tables)


def radio(nbytes, decimation):
    records = noise(nbytes // (4 * decimation) * 4 * decimation, np.int16, 1, 2, low=-9000, high=9000)

    def expected():
        tuned = by_channel(records[0])[0] / 32768 * np.exp(-2j * np.pi * 0.15 * np.arange(records.shape[1]))
        taps = scipy.signal.firwin(16 * decimation + 1, 0.8 / decimation)
        return scipy.signal.upfirdn(taps, tuned, down=decimation)[: len(tuned) // decimation]

    options = {"workload": "radio", "dtype": "ci16", "sample_rate": 2e6}
    options["param"] = f"tune_khz=300,decimation={decimation}"
    return Case(f"`radio`, one in {decimation}", options, records, "baseband", expected)


def pulses(nbytes, samples):
    records = noise(nbytes, np.int16, samples, high=1000)[0]

    def expected():
        shots = records - records[:, :16].mean(axis=1, keepdims=True)
        return shots[shots.max(axis=1) >= 400].mean(axis=0)

    options = {"workload": "pulses", "batch": len(records), "param": "low=400,high=1000"}
    records[0, -1] = 1200
    records[0, :16] = 500
    return Case(f"`pulses`, {len(records):,} × {samples:,} samples", options, records, "mean", expected)


def camera(nbytes):
    records = noise(nbytes, np.uint16, 2048, high=4000)
    rows = records.shape[1]
    random = np.random.default_rng(1)
    tables = {"dark": random.uniform(90, 110, (rows, 2048)), "gain": random.uniform(0.9, 1.1, (rows, 2048))}
    region = f"a=0,0,{rows // 2}x1000,b=3,5,16x16,c=9,1000,{rows // 4}x500,d=1,1,{rows // 8}x100"
    options = {"workload": "camera", "dtype": "u16", "shape": f"{rows}x2048", "region": region}

    def expected():
        return ((records[0] - tables["dark"]) * tables["gain"])[: rows // 2, :1000].sum(keepdims=True)

    return Case("`camera` with four regions", options, records, "a", expected, tables)


def histogram(nbytes, bins=256, dtype="i16"):
    records = noise(nbytes, SampleFormat(dtype).component, 1, high=4096)
    options = {"workload": chain(f'ready = "histogram", low = 0, high = 4096, bins = {bins}'), "dtype": dtype}
    words = f"`histogram`, {bins:,} bins, {dtype}"
    return Case(words, options, records, "out", lambda: np.histogram(records, bins, (0, 4096))[0])


def spectrogram(nbytes, points):
    records = noise(nbytes, np.int16, 1, 1, low=-9000, high=9000)
    workload = chain(f'ready = "split", size = {points}', 'ready = "window"', 'ready = "fft"', 'ready = "db"')
    window = scipy.signal.get_window("hann", points)

    def expected():
        return np.abs(scipy.fft.rfft(segments(by_channel(records[0]), points) * window))

    return Case(f"Spectrogram in dB, {points:,} points", {"workload": workload}, records, "out", expected)


def low_pass(nbytes, taps, channels):
    records = noise(nbytes, np.float32, channels, 1)
    options = {"workload": chain(f'ready = "fir", taps = {taps}'), "dtype": "f32", "channels": channels}

    def expected():
        return scipy.signal.lfilter(scipy.signal.firwin(taps, 0.8), 1, by_channel(records[0]))

    return Case(f"`fir`, {taps} taps, f32, {channels} channels", options, records, "out", expected)


def maxima(nbytes, channels):
    records = noise(nbytes, np.int16, channels, 1, high=30000)
    options = {"workload": chain('ready = "argmax"'), "channels": channels}
    return Case(f"`argmax`, {channels} channels", options, records, "out", lambda: records[0].argmax(axis=0))


def untuned(nbytes):
    """Shapes, types and chains of stages that are none of the targets."""
    return [
        lambda: spectrum(nbytes, 64, "cu8"),
        lambda: spectrum(nbytes, 8192, "f32", 2),
        lambda: spectrum(nbytes, 3000, "i16", 3),
        lambda: spectrum(nbytes, 20000, "ci8"),
        lambda: spectrum(nbytes, 512, "f64", 4),
        lambda: spectrogram(nbytes, 480),
        lambda: radio(nbytes, 5),
        lambda: low_pass(nbytes, 101, 4),
        lambda: histogram(nbytes, 4096, "f32"),
        lambda: maxima(nbytes, 12),
    ]
