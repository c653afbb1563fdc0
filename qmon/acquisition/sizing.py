"""How many buffers `--buffers auto` takes, and how long a chain `--batch auto` may make."""

import math
from dataclasses import dataclass

import numpy as np

from qmon.model.settings import MAX_BATCH, MAX_RATE
from qmon.model.trace import NONE, Outcome, Rows

ORDINARY_STALL_NS = 100_000_000
_LEAST_BUFFERS = 16
_UNPACED_BYTES = 32 << 20  # of slots, where no rate says how many are needed
# A stream whose rate is still being measured may be this fast.
_FAST_BYTES_PER_S = 1e9
_FAST_RECORDS_PER_S = 1e6
_CHAIN_BYTES = 64 << 20
_NEAR, _STALL_SHARE = 0.5, 0.25  # of the deadline
_MARGIN = 3  # times the worst latency
_CALM_NS = 250_000_000


@dataclass(frozen=True, slots=True)
class Needs:
    """The longest stall and the stream rate that a run's memory must be sized for."""

    stall_ns: int = ORDINARY_STALL_NS
    measured_rate: float | None = None  # of a stream that declares none, in records/s


def chain_limit(buffers: int, record_bytes: int) -> int:
    """The most records in one chain under an automatic batch."""
    return max(1, min(buffers // 4, _CHAIN_BYTES // record_bytes, MAX_BATCH))


def rate_to_expect(measured_rate: float | None, record_bytes: int) -> float:
    """The rate for which to size the intake of a stream that declares none, so that it lasts while qmon measures."""
    fast_rate = min(_FAST_RECORDS_PER_S, _FAST_BYTES_PER_S / record_bytes)
    return max(fast_rate, measured_rate or 0)


def wanted_buffers(stall_ns: int, rate: float | None, batch: int, slot_bytes: int) -> int:
    """Enough buffers to survive the stall. A power of two, so that a small change of rate causes no rebuild.

    `slot_bytes` is the size of a record under an automatic batch, and 0 under a fixed one.
    """
    if rate is None or rate == MAX_RATE:
        needed = _UNPACED_BYTES // slot_bytes if slot_bytes else 0
    else:
        needed = math.ceil(stall_ns * rate / batch / 1e9) + 1
    return 1 << (max(_LEAST_BUFFERS, needed) - 1).bit_length()


class StallWatch:
    """Finds the stalls that come near the deadline, and tells them from an overload, which no ring can absorb.

    In a stall no result is collected for a while, and afterwards the backlog clears and nothing more is lost.
    """

    def __init__(self) -> None:
        self._taken_ns = 0
        self._worst_ns = 0  # the latency of a stall that is not over yet
        self._troubled_ns = 0

    def see(self, fills: Rows, ring_share: float, overran: bool, now_ns: int) -> int | None:
        """Takes each report's fills and peak ring occupancy. Once a stall is over, returns the latency it caused."""
        if ring_share < _STALL_SHARE and not self._worst_ns:  # the usual case must cost the scheduler nothing
            self._taken_ns = int(fills["end"][-1]) if len(fills) else self._taken_ns
            return None
        fills = fills[(fills["outcome"] != Outcome.ABORTED) & (fills["deadline"] != NONE)]
        if len(fills):
            end_ns = fills["end"]
            deadline_ns = fills["deadline"]
            latency_ns = end_ns - fills["complete"]
            pause_ns = np.minimum(latency_ns, np.diff(end_ns, prepend=self._taken_ns))
            self._taken_ns = int(end_ns[-1])
            near = latency_ns > _NEAR * deadline_ns
            if near.any() and (self._worst_ns or (pause_ns > _STALL_SHARE * deadline_ns).any()):
                self._worst_ns = max(self._worst_ns, int((end_ns - fills["start"])[near].max()))
            overran = overran or latency_ns.max() > self._worst_ns / 2
        if overran:
            self._troubled_ns = now_ns
        if not self._worst_ns or self._taken_ns - self._troubled_ns < _CALM_NS:
            return None
        worst_ns = self._worst_ns
        self._worst_ns = 0
        return worst_ns


def stall_to_survive(deadline_ns: float, latency_ns: int) -> int:
    """The stall length that the ring should be sized for, after a stall that caused this latency."""
    return max(round(1.5 * deadline_ns), _MARGIN * latency_ns)
