"""Putting a device's stamps on the host's clock, with no say in what the program enqueues."""

from collections import deque

import numpy as np

from qmon.model.trace import Times

_SLEW = 500e-6  # far above any drift between two crystals
_ESTIMATES = 40
_KNOTS = 1200


class PassiveClock:
    """A device's stamps as host time. A command is queued before the host hands it over, so the least lag is best.

    The offset follows that estimate at a bounded rate and never jumps, so stamps keep their order.
    """

    def __init__(self) -> None:
        self._origin_ns = 0
        self._estimates: deque[int] = deque(maxlen=_ESTIMATES)
        self._knots: deque[tuple[float, float]] = deque(maxlen=_KNOTS)

    def to_host(self, stamps: Times, handed_ns: Times) -> Times:
        """`stamps` has a row for each command, which begins with the time at which it was queued."""
        if not self._knots:
            self._origin_ns = int(stamps[0, 0])
        stamps = stamps - self._origin_ns
        self._estimates.append(int((handed_ns - stamps[:, 0]).min()))
        target_ns, latest_ns = min(self._estimates), int(stamps.max())
        if not self._knots:
            self._knots.append((latest_ns, target_ns))
        at_ns, offset_ns = self._knots[-1]
        if (step_ns := _SLEW * (latest_ns - at_ns)) > 0:
            self._knots.append((latest_ns, offset_ns + max(-step_ns, min(step_ns, target_ns - offset_ns))))
        knots_ns, offsets_ns = np.array(self._knots).T
        host_ns: Times = stamps + np.rint(np.interp(stamps, knots_ns, offsets_ns)).astype(np.int64)
        return host_ns
