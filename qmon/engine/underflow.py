"""Detects input so faint that its power underflows float32."""

import math
from collections.abc import Callable

import numpy as np

from qmon.model.messages import Message, Notice, Setup
from qmon.results.sink import ResultBlock, Sink

_INTERVAL_NS = 1_000_000_000
_VALUES = 2048
_FAINT = 1e-9  # of full scale; above this, only a float32 FFT's own rounding noise could underflow
_GAIN = "gain_db"


class UnderflowWatch(Sink):
    """Checks the start of one record per second, and sends at most one notice."""

    def __init__(self, setup: Setup, send: Callable[[Message], None]) -> None:
        self._setup, self._send = setup, send
        self._next_ns: float = 0

    def change(self, setup: Setup) -> None:
        self._setup = setup

    def put(self, result: ResultBlock) -> None:
        if result.taken_ns < self._next_ns:
            return
        self._next_ns = result.taken_ns + _INTERVAL_NS
        plan, component, data = self._setup.plan, self._setup.source.format.component, result.block.data
        assert data is not None
        peak = float(np.abs(data[: min(self._setup.record_bytes, _VALUES * component.itemsize)].view(component)).max())
        powers = (
            part[0].view(np.float32)
            for info, part in zip(plan.results, result.parts, strict=True)
            if info.is_power and info.dtype == "float32"
        )
        if 0 < peak < _FAINT and any((values[-_VALUES:] < np.finfo(np.float32).tiny).any() for values in powers):
            gain_db = 20 * round(-math.log10(peak))
            cure = (
                f"--param {_GAIN}={gain_db}" if _GAIN in plan.parameters else f"{_GAIN} = {gain_db} in a convert stage"
            )
            self._send(
                Notice(
                    f"The samples are as small as {peak:.1e}, so their power underflows float32, and some results "
                    f"are 0 or inexact. With {cure} the results are the true power times 1e{gain_db // 10}."
                )
            )
            self._next_ns = math.inf
