"""Putting the device's stamps on the host's clock."""

from collections import deque
from collections.abc import Callable
from functools import partial
from time import perf_counter_ns

import numpy as np
import pyopencl as cl

from qmon.engine.opencl.devices import Device, is_complete
from qmon.model.timing.clock_fit import ClockFit

_INTERVAL_NS = 250_000_000
_MAX_PENDING = 12


class DeviceClock:
    """A marker's QUEUED stamp is taken inside the enqueue call, so two host readings bracket it."""

    def __init__(self, device: Device) -> None:
        self.fit = ClockFit()
        self.latest = (0, 0, 0)  # the tightest of the last readings: the device's, and the host's before and after
        self._queue = device.queue()
        self._pending: deque[tuple[cl.Event, int, int]] = deque()
        self._sampled_ns = 0
        self._mark: Callable[[], cl.Event] = partial(cl.enqueue_marker, self._queue)
        (marker := self._mark()).wait()
        if not marker.profile.queued:  # Intel's CPU runtime stamps only real commands
            memory = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, 4)
            self._mark = partial(cl.enqueue_fill_buffer, self._queue, memory, np.zeros(1, np.uint32), 0, 4)
        self.measure()

    def _bracket(self) -> None:
        for _ in range(3):
            before_ns = perf_counter_ns()
            marker = self._mark()
            self._pending.append((marker, before_ns, perf_counter_ns()))
        self._queue.flush()
        self._sampled_ns = perf_counter_ns()

    def _collect(self) -> None:
        brackets = []
        while self._pending and is_complete(self._pending[0][0]):
            marker, before_ns, after_ns = self._pending.popleft()
            brackets.append((marker.get_profiling_info(cl.profiling_info.QUEUED), before_ns, after_ns))
        if brackets:
            self.latest = min(brackets, key=lambda bracket: bracket[2] - bracket[1])
            self.fit.add(*self.latest)

    def measure(self) -> None:
        """Takes a reading now, and waits for it."""
        for _ in range(4):
            self._bracket()
        self._queue.finish()
        self._collect()

    def update(self) -> None:
        """Never waits: a marker's stamp is read on a later call, once the marker has finished."""
        self._collect()
        if perf_counter_ns() - self._sampled_ns > _INTERVAL_NS and len(self._pending) < _MAX_PENDING:
            self._bracket()
