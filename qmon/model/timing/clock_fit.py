"""The line that maps a device's clock onto the host's."""

from collections import deque
from statistics import linear_regression, median

import numpy as np

from qmon.model.trace import Times

_SAMPLES = 32
_SLOPE_NEEDS_NS = 1e9
_STEP_NS = 1_000_000


class ClockFit:
    def __init__(self) -> None:
        self._samples: deque[tuple[int, int, int]] = deque(maxlen=_SAMPLES)
        self._device_ns = self._offset_ns = 0
        self.drift = 0.0  # nanoseconds that the host gains in one of the device's

    def add(self, device_ns: int, before_ns: int, after_ns: int) -> None:
        """The device read `device_ns` at some time between the host's two readings."""
        offset_ns, width_ns = (before_ns + after_ns) // 2 - device_ns, after_ns - before_ns
        expected_ns = self._offset_ns + self.drift * (device_ns - self._device_ns)
        if abs(offset_ns - expected_ns) > _STEP_NS + width_ns:
            self._samples.clear()  # the device's clock was set, as a driver that reads the wall clock's is
        self._samples.append((device_ns, offset_ns, width_ns))
        widest_ns = 2 * median(width for _, _, width in self._samples)
        tight = [(at - device_ns, offset - offset_ns) for at, offset, width in self._samples if width <= widest_ns]
        times, offsets = zip(*tight, strict=True)
        if times[-1] - times[0] >= _SLOPE_NEEDS_NS:
            self.drift = linear_regression(times, offsets).slope
        self._device_ns = device_ns
        self._offset_ns = offset_ns + round(sum(offset - self.drift * at for at, offset in tight) / len(tight))

    def to_host(self, device_ns: Times) -> Times:
        return device_ns + self._offset_ns + ((device_ns - self._device_ns) * self.drift).astype(np.int64)
