"""A triggered digitiser behind a scintillator that looks at caesium-137, with the faults of real shots."""

import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import BadInput
from qmon.model.samples import Bytes, SampleFormat
from qmon.model.settings import Settings
from qmon.sources.describe import describe, source_option
from qmon.sources.interface.source import Pattern

_RATE = 250e6
_SAMPLES = 1000
_PERIOD_VALUES = 1 << 22
_MAX_CHANNELS = 16
_FULL_SCALE = 8191  # of a 14-bit converter
_TRIGGER = 100  # the sample at which a pulse begins
_RISE = 4.0  # time constants, in samples
_DECAY = 60.0
_PEAK = 3000.0  # the height for 662 keV, in counts
_RESOLUTION = 0.03  # the peak's standard deviation, as a share of its height
_COMPTON_EDGE = 477 / 662
_THRESHOLD = 0.05
# The shots with all the energy, with a scattered photon, with a cosmic muon, and with no pulse at all.
_SHARES = (0.42, 0.52, 0.01, 0.05)
_ENERGIES = ((1.0, 1.0), (_THRESHOLD, _COMPTON_EDGE), (2.0, 6.0), (0.0, 0.0))
_PILE_UP = 0.03
_BASELINE = 200.0
_WANDER = 25.0
_NOISE = 6.0


def _shape(delays: NDArray[np.float32]) -> NDArray[np.float32]:
    """Pulses of height 1, for these numbers of samples since they began."""
    since = delays.clip(0)
    peak_at = np.log(_DECAY / _RISE) / (1 / _RISE - 1 / _DECAY)
    height = float(np.exp(-peak_at / _DECAY) - np.exp(-peak_at / _RISE))
    pulses: NDArray[np.float32] = (np.exp(-since / _DECAY) - np.exp(-since / _RISE)) / height
    return pulses


class Pulses(Pattern):
    """Each record is one shot. Several channels see the same event, each with its own gain and noise."""

    def __init__(self, settings: Settings) -> None:
        form = SampleFormat("i16", settings.channels or 1)
        if form.channels > _MAX_CHANNELS:
            raise BadInput(f"The simulated pulse digitiser has at most {_MAX_CHANNELS} channels. Give fewer.")
        polarity = source_option(settings, "polarity") or "positive"
        if polarity not in ("positive", "negative"):
            raise BadInput(f"polarity cannot be {polarity[:60]!r}. Give positive or negative.")
        if settings.shape:
            raise BadInput(f"The simulated pulse digitiser gives shots of {_SAMPLES:,} samples. Remove shape.")
        self._sign = 1 if polarity == "positive" else -1
        self._seed = settings.seed
        name = "simulated pulse digitiser"
        self.info = describe(settings, "SIMULATED", name, form, _RATE, record=(_SAMPLES,), rate_is_inferred=True)

    def period(self) -> Bytes:
        random = np.random.default_rng(self._seed)
        channels = self.info.format.channels
        shots = _PERIOD_VALUES // (_SAMPLES * channels)
        time = np.arange(_SAMPLES, dtype=np.float32)

        def pulses(starts: NDArray[np.float64]) -> NDArray[np.float32]:
            count = len(starts)
            lowest, highest = np.array(_ENERGIES)[random.choice(len(_SHARES), count, p=_SHARES)].T
            energies = random.uniform(lowest, highest)
            energies += _RESOLUTION * np.sqrt(energies) * random.standard_normal(count)
            heights: NDArray[np.float32] = (_PEAK * energies[:, None]).astype(np.float32)
            return heights * _shape(time - starts[:, None].astype(np.float32))

        light = pulses(_TRIGGER + random.uniform(0, 1, shots))
        piled = np.flatnonzero(random.random(shots) < _PILE_UP)
        light[piled] += pulses(random.uniform(_TRIGGER, _SAMPLES, len(piled)))
        values = self._sign * light[:, :, None] * np.linspace(1, 0.8, channels, dtype=np.float32)
        values += _BASELINE + _WANDER * random.standard_normal((shots, 1, channels), np.float32)
        values += _NOISE * random.standard_normal(values.shape, np.float32)
        data: Bytes = np.rint(values).clip(-_FULL_SCALE - 1, _FULL_SCALE).astype("<i2").reshape(-1).view(np.uint8)
        return data


def open_source(settings: Settings) -> Pulses:
    return Pulses(settings)
