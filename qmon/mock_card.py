"""An example plug-in: a card that digitises a tone, and overflows when it is left without a buffer for too long."""

from collections.abc import Sequence
from time import perf_counter, sleep

import numpy as np

from qmon.plugin import Buffer, Card, Overflow


class MockCard(Card):
    dtype, channels = "i16", 1
    sample_rate: float

    def __init__(self, sample_rate: float = 2e6, tone_hz: float = 250e3, fifo_s: float = 0.05) -> None:
        self.sample_rate, self._tone_hz, self._fifo_s = sample_rate, tone_hz, fifo_s

    def start(self, buffers: Sequence[Buffer]) -> None:
        self._start_s, self._frame = perf_counter(), 0
        self._posted_s = dict.fromkeys(buffers, self._start_s)

    def post(self, buffer: Buffer) -> None:
        self._posted_s[buffer] = perf_counter()

    def wait(self, buffer: Buffer, timeout_s: float) -> bool:
        samples = buffer.data.view(np.int16)
        begin_s = self._start_s + self._frame / self.sample_rate
        if self._posted_s[buffer] > begin_s + self._fifo_s:
            raise Overflow
        left_s = begin_s + len(samples) / self.sample_rate - perf_counter()
        sleep(max(0, min(left_s, timeout_s)))
        if left_s > timeout_s:
            return False
        frames = self._frame + np.arange(len(samples))
        samples[:] = 16384 * np.sin(2 * np.pi * self._tone_hz / self.sample_rate * frames)
        self._frame += len(samples)
        return True

    def stop(self) -> None:
        self._posted_s.clear()
