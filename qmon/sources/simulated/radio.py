"""A software radio in the FM broadcast band: a few stations, a keyed carrier, and the receiver's own faults."""

import numpy as np

from qmon.model.samples import Bytes, SampleFormat
from qmon.model.settings import Settings
from qmon.sources.describe import describe
from qmon.sources.interface.source import Pattern

_RATE, _CENTRE = 2_048_000, 100e6
_SAMPLES = 2_048_000  # so that at that rate, any whole number of hertz fits the loop
_STATIONS = ((-700_000, 0.05), (-200_000, 0.015), (300_000, 0.2), (800_000, 0.008))  # offset in Hz, and amplitude
_DEVIATION, _PILOT = 60_000, 19_000
_BEACON, _KEYING = (550_000, 0.01), "1010101000111010111000111011100000000000"
_NOISE, _LEAK = 0.004, 0.002  # the oscillator leaks into the mixer, and shows at the centre


class Radio(Pattern):
    def __init__(self, settings: Settings) -> None:
        form, self._seed = SampleFormat("ci16"), settings.seed
        self.info = describe(settings, "SIMULATED", "simulated radio", form, _RATE, centre_frequency=_CENTRE)

    def period(self) -> Bytes:
        random, time_s = np.random.default_rng(self._seed), np.arange(_SAMPLES) / _RATE
        values = _LEAK + _NOISE * random.standard_normal((_SAMPLES, 2), np.float32)

        def wave(hertz: float) -> np.ndarray:
            cycles = hertz * time_s
            return (2 * np.pi * (cycles - np.floor(cycles))).astype(np.float32)

        def add(angle: np.ndarray, amplitude: float | np.ndarray) -> None:
            values[:, 0] += amplitude * np.cos(angle)
            values[:, 1] += amplitude * np.sin(angle)

        pilot = 0.1 * _DEVIATION / _PILOT * np.sin(wave(_PILOT))
        for offset, amplitude in _STATIONS:
            loudness = 0.6 + 0.4 * np.sin(wave(int(random.integers(1, 5))))
            tones = random.integers(200, 5000, 3).tolist()
            sound = sum(_DEVIATION / len(tones) / tone * np.sin(wave(tone)) for tone in tones)
            add(wave(offset) + loudness * sound + pilot, amplitude)
        key = np.repeat(np.array(list(_KEYING), np.float32), _SAMPLES // len(_KEYING))
        add(wave(_BEACON[0]), _BEACON[1] * key)
        data: Bytes = np.rint(values * self.info.format.full_scale).astype("<i2").reshape(-1).view(np.uint8)
        return data


def open_source(settings: Settings) -> Radio:
    return Radio(settings)
