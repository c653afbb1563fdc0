"""The data itself, as the window shows it: the latest waveform, and recent spectra."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.messages import Setup
from qmon.model.preview import Preview

WATERFALL_ROWS = 200
_WATERFALL_BINS = 1024
_KEPT_BYTES = 32 << 20
_WAVEFORM_FRAMES = 2048
_RANGE_DB = 200

Values = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Picture:
    record: int
    waveform: NDArray[Any]  # complex for I/Q
    frequencies: Values  # in Hz, or in cycles a sample where the sample rate is unknown
    spectrum_db: Values
    waterfall_db: Values  # a row for each record, the newest last
    from_device: bool  # or computed here from the start of the record


class Signal:
    def __init__(self) -> None:
        self.version = 0
        self._previews: deque[Preview] = deque()
        self._setup: Setup | None = None
        self._rows: dict[tuple[int, int], Values] = {}

    def add(self, previews: Iterable[Preview], setup: Setup) -> None:
        for preview in previews:
            old = self._setup
            if old and (old.settings.fft_size, old.plan.gives_spectra) != (
                setup.settings.fft_size,
                setup.plan.gives_spectra,
            ):
                self._previews.clear()
            # A report can straddle a change, and then holds previews of the old shape.
            if _fits(preview, setup):
                self._previews.append(preview)
                self._setup, self.version = setup, self.version + 1
            nbytes = preview.data.nbytes + (0 if preview.spectra is None else preview.spectra.nbytes)
            while len(self._previews) > max(1, min(WATERFALL_ROWS, _KEPT_BYTES // nbytes)):
                self._previews.popleft()

    def picture(self, channel: int) -> Picture | None:
        if (setup := self._setup) is None or not self._previews:
            return None
        source, last = setup.source, self._previews[-1]
        channel, iq = min(channel, source.format.channels - 1), source.format.components == 2
        keys = [(preview.record, channel) for preview in self._previews]
        self._rows = {
            key: self._rows[key] if key in self._rows else _narrowed(_spectrum_db(preview, setup, channel))
            for key, preview in zip(keys, self._previews, strict=True)
        }
        spectrum_db = _spectrum_db(last, setup, channel)
        points = len(spectrum_db) if iq else max(1, 2 * (len(spectrum_db) - 1))
        frequencies = (np.arange(len(spectrum_db)) - iq * (points // 2)) / points * (source.sample_rate or 1)
        if source.sample_rate and iq:
            frequencies += source.centre_frequency or 0
        waveform = source.format.decode(last.data[: _WAVEFORM_FRAMES * source.format.frame_bytes])[:, channel]
        waterfall_db = np.array(list(self._rows.values()))
        return Picture(last.record, waveform, frequencies, spectrum_db, waterfall_db, last.spectra is not None)


def _fits(preview: Preview, setup: Setup) -> bool:
    size, form = setup.settings.fft_size, setup.source.format
    if preview.spectra is None:
        return not setup.plan.gives_spectra and len(preview.data) >= min(setup.record_bytes, size * form.frame_bytes)
    return setup.plan.gives_spectra and preview.spectra.shape[1] == (size if form.components == 2 else size // 2 + 1)


def _spectrum_db(preview: Preview, setup: Setup, channel: int) -> Values:
    form, iq = setup.source.format, setup.source.format.components == 2
    power = None if preview.spectra is None else preview.spectra[channel].astype(np.float64)
    # The power of very small or large floating-point samples does not fit into the device's float32.
    if power is None or (len(preview.data) and not 1e-30 < power.max() < np.inf):
        samples = np.nan_to_num(form.decode(preview.data[: setup.settings.fft_size * form.frame_bytes])[:, channel])
        window = np.hanning(len(samples) + 1)[:-1] if len(samples) > 2 else np.ones(len(samples))
        scale = max(float(np.abs(samples).max()), 1e-300)
        power = np.abs((np.fft.fft if iq else np.fft.rfft)(samples / scale * window / window.sum())) ** 2
        power[1:-1] *= 1 if iq else 2
        offset_db = 20 * np.log10(scale) if power.any() else 0
    else:
        offset_db = 0
    floor = (power.max() or 1) * 10 ** (-_RANGE_DB / 10)
    decibels: Values = 10 * np.log10(np.maximum(np.fft.fftshift(power) if iq else power, floor)) + offset_db
    return decibels


def _narrowed(spectrum_db: Values) -> Values:
    """Keeps the peaks, so that no narrow line drops out of the waterfall."""
    return np.maximum.reduceat(spectrum_db, np.arange(0, len(spectrum_db), max(1, len(spectrum_db) // _WATERFALL_BINS)))
