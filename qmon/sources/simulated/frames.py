"""What the simulated instruments that give images have in common."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import BadInput
from qmon.model.samples import Bytes, SampleFormat
from qmon.model.settings import Settings
from qmon.sources.describe import describe
from qmon.sources.interface.source import Pattern

FULL_SCALE = 65535
_PERIOD_PIXELS = 1 << 23
_MAX_FRAMES = 32
_MAX_PIXELS = 1 << 25


class FrameSimulator(Pattern):
    """A short loop of uint16 frames. A subclass draws each frame, given its position in the loop from 0 to 1."""

    def __init__(self, settings: Settings, name: str, shape: tuple[int, int]) -> None:
        self.rows, self.columns = shape = settings.shape or shape
        if self.rows * self.columns > _MAX_PIXELS:
            raise BadInput(f"The {name} has at most {_MAX_PIXELS:,} pixels. Give a smaller shape.")
        asked = SampleFormat(settings.dtype or "u16")
        self.info = describe(settings, "SIMULATED", name, asked if asked.packing else SampleFormat("u16"), record=shape)
        self.random = np.random.default_rng(settings.seed)

    @abstractmethod
    def frame(self, moment: float) -> NDArray[Any]: ...

    def noise(self) -> NDArray[np.float32]:
        return self.random.standard_normal((self.rows, self.columns), np.float32)

    def period(self) -> Bytes:
        count = min(_MAX_FRAMES, max(2, _PERIOD_PIXELS // (self.rows * self.columns)))
        frames = np.empty((count, self.rows, self.columns), "<u2")
        for index in range(count):
            frames[index] = np.rint(self.frame(index / count)).clip(0, FULL_SCALE)
        return self.info.format.encode(frames)
