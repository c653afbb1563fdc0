"""Converting a device's timestamps to the host's clock, for the tracer, which does not see the enqueue calls."""

from collections import deque

import numpy as np

from qmon.model.trace import Times

_SLEW = 500e-6  # the fastest change of the offset; far above the drift between two crystal oscillators
_ESTIMATES = 40
_KNOTS = 1200


class PassiveClock:
    """A command is queued before it is passed to `Tracer.add`, so the smallest lag best estimates the offset.

    The offset follows that estimate at a bounded rate and never jumps, so timestamps keep their order.
    """

    def __init__(self, tick_ns: float = 1.0) -> None:
        self._tick_ns = tick_ns
        self._origin = 0
        self._estimates: deque[int] = deque(maxlen=_ESTIMATES)
        self._knots: deque[tuple[float, float]] = deque(maxlen=_KNOTS)

    def to_host(self, timestamps: Times, added_ns: Times) -> Times:
        """`timestamps` has one row of timestamps per command, and QUEUED comes first."""
        if not self._knots:
            self._origin = int(timestamps[0, 0])
        timestamps = np.rint((timestamps - self._origin) * self._tick_ns).astype(np.int64)
        self._estimates.append(int((added_ns - timestamps[:, 0]).min()))
        target_ns, latest_ns = min(self._estimates), int(timestamps.max())
        if not self._knots:
            self._knots.append((latest_ns, target_ns))
        at_ns, offset_ns = self._knots[-1]
        if (step_ns := _SLEW * (latest_ns - at_ns)) > 0:
            self._knots.append((latest_ns, offset_ns + max(-step_ns, min(step_ns, target_ns - offset_ns))))
        knots_ns, offsets_ns = np.array(self._knots).T
        host_ns: Times = timestamps + np.rint(np.interp(timestamps, knots_ns, offsets_ns)).astype(np.int64)
        return host_ns
