"""Flags the records whose results are not what their samples would give in exact arithmetic."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.arrays import ArrayInfo
from qmon.model.measures import NONFINITE
from qmon.model.messages import Message, Notice, Setup
from qmon.results.sink import ResultBlock, Sink

_TINY = float(np.finfo(np.float32).tiny)
_FAINT_POWER = _TINY * 1e14  # beside a bin above this, only a float32 FFT's own rounding noise could underflow
_LOOKED_AT = 4096  # frames of a record whose power is all zero, to tell silence from underflow
_GAIN = "gain_db"


class NumbersWatch(Sink):
    """Runs before the other sinks, and marks each block for them. It explains each kind of mark once."""

    def __init__(self, setup: Setup, send: Callable[[Message], None]) -> None:
        self._send = send
        self._explained: set[str] = set()
        self.change(setup)

    def change(self, setup: Setup) -> None:
        self._setup = setup
        results = list(enumerate(setup.plan.results))
        self._counts = next((at for at, info in results if info.is_extra and info.name == NONFINITE), None)
        has_gain = dict(setup.settings.param).get(_GAIN, 0) != 0
        is_float = setup.source.format.component.kind == "f"
        self._float_powers = [(at, info) for at, info in results if is_float and info.is_power]
        may_leave_range = is_float or has_gain
        self._powers = [
            (at, info) for at, info in results if may_leave_range and info.is_power and info.dtype == "float32"
        ]

    def put(self, result: ResultBlock) -> None:
        block = result.block
        if self._counts is not None:
            counts = result.parts[self._counts][: block.count].view(np.float32)
            if counts.any():
                result.nonfinite = (block.record + np.flatnonzero(counts)).tolist()
                self._explain(
                    NONFINITE,
                    f"Record {result.nonfinite[0]:,} has values that are NaN or infinite. Averages leave such values "
                    f"out, and the result {NONFINITE} counts them.",
                )
        elif self._float_powers:
            self._mark_nan_powers(result)
        if self._powers:
            flagged = {place for at, info in self._powers for place in self._out_of_range(result, at, info)}
            result.out_of_range = sorted(flagged)

    def _mark_nan_powers(self, result: ResultBlock) -> None:
        """One sample that is not finite spreads through an FFT, so the result shows it without a look at the input."""
        block = result.block
        is_nan = np.zeros(block.count, bool)
        for at, info in self._float_powers:
            is_nan |= np.isnan(result.parts[at][: block.count].view(info.dtype).max(axis=1))
        if is_nan.any():
            result.nonfinite = (block.record + np.flatnonzero(is_nan)).tolist()
            self._explain(
                "NaN power",
                f"The power of record {result.nonfinite[0]:,} is NaN. One sample that is NaN or infinite does that to "
                f"its channel's whole spectrum. Results files list such records as {NONFINITE}.",
            )

    def _out_of_range(self, result: ResultBlock, at: int, info: ArrayInfo) -> list[tuple[int, int]]:
        """Each record and channel whose power has left float32's range."""
        block = result.block
        channels = info.shape[0] if info.axes and info.axes[0].name == "channel" else 1
        power = result.parts[at][: block.count].view(np.float32).reshape(block.count, channels, -1)
        highest = power.max(axis=2)
        if highest.min() >= _FAINT_POWER and highest.max() < math.inf:
            return []
        is_loud = np.isinf(highest)  # samples that are not finite give NaN
        is_faint = (highest < _FAINT_POWER) & (power.min(axis=2) < _TINY)
        if (highest == 0).any():
            is_faint &= (highest > 0) | self._has_signal(result, channels)
        for kind, flags in (("overflows", is_loud), ("underflows", is_faint)):
            if kind not in self._explained and flags.any():
                row, channel = np.argwhere(flags)[0].tolist()
                self._explain(kind, self._cure(kind, result, row, channel))
        return [(block.record + row, channel) for row, channel in np.argwhere(is_loud | is_faint).tolist()]

    def _samples(self, result: ResultBlock, channels: int) -> NDArray[Any] | None:
        """Evenly spaced frames of each record, by record, frame, channel and value. A peer-to-peer card has none."""
        form = self._setup.source.format
        block = result.block
        if block.data is None or self._setup.source.peer or channels not in (1, form.channels):
            return None
        values = form.unpack(block.data[: block.count * self._setup.record_bytes]).view(form.component)
        frames = values.reshape(block.count, -1, channels, form.channels * form.components // channels)
        return frames[:, :: math.ceil(frames.shape[1] / _LOOKED_AT)]

    def _has_signal(self, result: ResultBlock, channels: int) -> NDArray[np.bool_] | bool:
        samples = self._samples(result, channels)
        return samples is not None and np.asarray((samples != self._setup.source.format.silence).any(axis=(1, 3)))

    def _cure(self, kind: str, result: ResultBlock, row: int, channel: int) -> str:
        channels = self._setup.source.format.channels
        samples = self._samples(result, channels)
        peak = 0.0 if samples is None else float(np.abs(samples[row, :, channel % channels]).max())
        words = (
            f"The power of record {result.block.record + row:,}, channel {channel}, {kind} float32. "
            "Results files list such records as out_of_range."
        )
        if not 0 < peak < math.inf or self._setup.source.format.component.kind != "f":
            return f"{words} Choose a gain that keeps it in range."
        gain_db = 20 * round(-math.log10(peak))
        cure = f"{_GAIN} = {gain_db} in a convert stage"
        if _GAIN in self._setup.plan.parameters:
            cure = f"--param {_GAIN}={gain_db}"
        return f"{words} With {cure} the results are the true power times 1e{gain_db // 10}."

    def _explain(self, kind: str, text: str) -> None:
        if kind not in self._explained:
            self._explained.add(kind)
            self._send(Notice(text))
