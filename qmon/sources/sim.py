"""A simulated digitiser: two tones, a chirp and noise."""

import numpy as np
from numpy.typing import NDArray

from qmon.model.samples import Bytes
from qmon.model.settings import Settings
from qmon.sources.describe import describe
from qmon.sources.interface.source import Pattern

# Not a power of two, so that each repeat splits into different records, but a whole number of pages, for DMA.
_PERIOD_SAMPLES = 2_048_000
_PIECE_SAMPLES = 32_000  # computed at a time, so that they stay in the cache
TONES = ((0.05, 0.3), (0.21, 0.1))  # cycles/sample, and amplitude
_CHIRP = (0.02, 0.48, 0.15)  # from, to, and amplitude
_NOISE = 0.01


class Simulator(Pattern):
    def __init__(self, settings: Settings) -> None:
        self.info = describe(settings, "SIMULATED", "simulated digitiser")
        self._seed = settings.seed

    def period(self) -> Bytes:
        form = self.info.format
        frames = max(1, _PERIOD_SAMPLES // form.channels // 400) * 400  # whole cycles of the tones, and of the chirp
        random = np.random.default_rng(self._seed)
        step = max(1, _PIECE_SAMPLES // form.channels // 400) * 400
        pieces = (np.arange(at, min(at + step, frames), dtype=np.float64) for at in range(0, frames, step))
        return np.concatenate([self._piece(at, frames, random) for at in pieces])

    def _piece(self, at: NDArray[np.float64], frames: int, random: np.random.Generator) -> Bytes:
        """The frames with these numbers."""
        form = self.info.format
        low, high, amplitude = _CHIRP
        waves = [(frequency * np.arange(400), size) for frequency, size in TONES]
        waves.append(((low + (high - low) / (2 * frames) * at) * at, amplitude))
        shape = (len(at), form.channels, form.components)
        values = random.standard_normal(shape, np.float32) * np.float32(_NOISE)
        gains = np.linspace(1, 0.5, form.channels, dtype=np.float32)
        for cycles, size in waves:
            angle = (2 * np.pi * (cycles - np.floor(cycles))).astype(np.float32)
            for component, wave in enumerate((np.cos, np.sin)[: form.components]):
                values[:, :, component] += np.tile(size * wave(angle), len(at) // len(angle))[:, None] * gains
        if form.component.kind != "f":
            values = np.rint(values * form.full_scale + form.silence)
        return form.encode(values)


def open_source(settings: Settings) -> Simulator:
    return Simulator(settings)
