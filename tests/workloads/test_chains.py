"""Seeded random chains of ready stages against float64 NumPy. QMON_CHAINS sets how many seeds are tried."""

import os
import warnings

import numpy as np
import pytest
import scipy.signal

from qmon.model.samples import SampleFormat
from tests.bare_plan import BarePlan

# With these limits a CPU runs the kernels of a small GPU, and short FFTs already take several passes.
SMALL_GPU = {"group_size": 16, "compute_units": 2, "local_bytes": 12000}
SEEDS = range(*map(int, os.environ.get("QMON_CHAINS", "8").split(":")))
RECORDS = 5


class Chain:
    """Each method adds a stage if it suits the values so far, and applies it to them. Records are the first axis."""

    def __init__(self, random, values, has_infinity):
        self.random = random
        self.values = values
        self.has_infinity = has_infinity
        self.stages = []
        self.tables = {}
        self.is_squared = False

    @property
    def length(self):
        return self.values.shape[-1]

    def add(self, stage, values):
        self.stages.append(stage)
        self.values = values

    def table(self, values):
        name = f"table{len(self.tables)}"
        self.tables[name] = values
        return name

    def subtract(self):
        operand = self.random.normal(size=self.length) * np.median(np.abs(self.values[np.isfinite(self.values)]))
        self.add(f'ready = "subtract", operand = "{self.table(operand)}"', self.values - operand)

    def multiply(self):
        operand = self.random.uniform(0.5, 2, self.values.shape[1:][-2:])
        self.add(f'ready = "multiply", operand = "{self.table(operand)}"', self.values * operand)

    def rotate(self):
        phase = self.random.uniform(-99, 99, self.length)
        self.add(f'ready = "rotate", phase = "{self.table(phase)}"', self.values * np.exp(1j * phase))

    def resample(self):
        positions = self.random.uniform(0, self.length - 1, self.random.integers(8, 50))
        values = np.apply_along_axis(lambda row: np.interp(positions, np.arange(len(row)), row), -1, self.values)
        self.add(f'ready = "resample", positions = "{self.table(positions)}"', values)

    def crop(self):
        start = self.random.choice([0, self.length // 5])
        size = self.length - start - self.length // 7
        self.add(f'ready = "crop", start = {start}, size = {size}', self.values[..., start : start + size])

    def split(self):
        sizes = [size for size in (2, 15, 17, 32, 34, 60, 143, 256, 1000, 1024, 2048) if size <= self.length]
        size = self.random.choice(sizes)
        kept = self.values[..., : self.length // size * size]
        self.add(f'ready = "split", size = {size}', kept.reshape(*kept.shape[:-1], -1, size))

    def window(self):
        self.add('ready = "window", kind = "hamming"', self.values * scipy.signal.get_window("hamming", self.length))

    def fft(self):
        transform = np.fft.fft if np.iscomplexobj(self.values) else np.fft.rfft
        is_finite = np.isfinite(self.values).all(axis=-1, keepdims=True)
        self.add('ready = "fft"', np.where(is_finite, transform(self.values), np.nan))

    def power(self):
        if not self.is_squared:
            self.is_squared = True
            self.add('ready = "power"', np.abs(self.values) ** 2)

    def mean(self):
        if self.values.ndim > 2:
            self.add('ready = "mean"', self.values.mean(axis=-2))

    def fir(self):
        taps = self.random.normal(size=self.random.choice([1, 9, 70]))
        decimation = self.random.choice([n for n in (1, 2, 3, 5, 8, 40) if self.length % n == 0])
        joined = np.concatenate(self.values, axis=-1)
        filtered = np.apply_along_axis(lambda row: np.convolve(row, taps)[: len(row) : decimation], -1, joined)
        stage = f'ready = "fir", taps = "{self.table(taps)}", decimation = {decimation}'
        self.add(stage, np.array(np.split(filtered, RECORDS, axis=-1)))

    def average(self):
        span = self.random.choice([2, 100])
        mean = np.zeros_like(self.values[0])
        seen = np.zeros(mean.shape)
        means = []
        for record in self.values:
            seen += np.isfinite(record)
            mean = np.where(np.isfinite(record), mean + (record - mean) / seen.clip(1, span), mean)
            means.append(np.where(seen, mean, np.nan))
        self.add(f'ready = "average", count = {span}', np.array(means))

    def accumulate(self):
        if not np.iscomplexobj(self.values):
            is_finite = np.isfinite(self.values)
            self.add('ready = "accumulate"', np.where(is_finite, self.values, 0).cumsum(0) / is_finite.cumsum(0))

    def reduce(self):
        if not (np.iscomplexobj(self.values) or self.has_infinity):  # which may have become NaN, and be left out
            name = self.random.choice(["max", "min", "sum", "mean"])
            over = self.random.choice(["last", "all"])
            axes = -1 if over == "last" else tuple(range(1, self.values.ndim))
            self.size = np.nanmax(getattr(np, f"nan{name}")(np.abs(self.values), axis=axes))
            self.add(f'ready = "{name}", over = "{over}"', getattr(np, f"nan{name}")(self.values, axis=axes))

    def grow(self):
        stages = [self.subtract, self.multiply, self.rotate, self.resample, self.crop, self.window, self.fir]
        stages += [self.power, self.mean, self.average, self.accumulate, self.fft]
        steps = [*self.random.choice(stages, self.random.integers(3)), self.split, self.fft]
        steps += [self.power, self.mean] if self.random.random() < 0.5 else []
        steps += [*self.random.choice(stages, self.random.integers(3)), *[self.reduce] * self.random.integers(2)]
        self.size = 0
        for step in steps:
            if self.length >= 2 and self.values.ndim <= 4 and np.isfinite(self.values).any():
                step()

    def workload(self, path):
        tables = [f"tables.{name} = {{ shape = {list(values.shape)} }}" for name, values in self.tables.items()]
        stages = [f'{{ name = "s{at}", {stage} }}' for at, stage in enumerate(self.stages)]
        stages = ['{ name = "up", upload = "in" }', *stages, f'{{ name = "get", download = "s{len(stages) - 1}" }}']
        path.write_text("\n".join(["version = 2", *tables, "stages = [", ",\n".join(stages), "]"]))
        return path


def random_records(random):
    form = SampleFormat(random.choice(["i16", "cu8", "i32", "f32", "cf32", "f64", "cf64"]), random.choice([1, 1, 2, 5]))
    shape = (RECORDS, random.choice([120, 1024, 2600, 6144]), form.channels, form.components)
    if form.component.kind != "f":
        return form, random.integers(0, 120, shape).astype(form.component)
    records = (random.normal(size=shape) * 10.0 ** random.integers(-9, 10)).astype(form.component)
    records[random.integers(RECORDS), random.integers(shape[1]), 0, 0] = random.choice([0, np.nan, np.inf, -np.inf])
    return form, records


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_chain_is_numpys_and_the_same_to_the_bit_under_any_batch(device, tmp_path, seed):
    random = np.random.default_rng(seed)
    form, records = random_records(random)
    values = records.astype(float).view(complex if form.components == 2 else float)[..., 0].transpose(0, 2, 1)
    chain = Chain(random, values if form.channels > 1 else values[:, 0], np.isinf(records).any())
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        chain.grow()
    options = {"workload": chain.workload(tmp_path / "chain.toml"), "dtype": form.dtype, "channels": form.channels}
    options |= {"frames": records.shape[1], "tables": chain.tables, "limits": SMALL_GPU if seed % 2 else {}}
    single, batched = (next(iter(BarePlan(device, batch=n, **options).process(records).values())) for n in (1, 3))
    assert np.array_equal(single, batched, equal_nan=True), chain.stages
    is_finite = np.isfinite(chain.values)
    assert np.array_equal(np.isfinite(single), is_finite), chain.stages
    size = np.abs(chain.values[is_finite]).max(initial=chain.size)
    assert np.abs(single[is_finite] - chain.values[is_finite]).max(initial=0) <= 2e-5 * size, chain.stages
