"""Copies of a few records a second, for the plots."""

from dataclasses import replace

import numpy as np

from qmon.model.messages import Report, Setup
from qmon.model.preview import Preview
from qmon.model.sink import ResultBlock, Sink

_BURST = 256
_PER_NS = 60e-9
_FRAMES = 2048
_CHEAP_BYTES = 1 << 16


class PreviewSink(Sink):
    """Takes as many records as its credit allows, which is a few dozen a second."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._credit = float(_BURST)
        self._previews: list[Preview] = []

    def change(self, setup: Setup) -> None:
        self._setup = setup

    def put(self, result: ResultBlock) -> None:
        setup, block = self._setup, result.block
        if self._credit < 1 or (setup.source.peer and not setup.plan.gives_spectra):
            return
        assert block.data is not None
        form = setup.source.format
        nbytes = min(setup.record_bytes, max(_FRAMES, setup.settings.fft_size) * form.frame_bytes)
        nbytes *= not setup.source.peer
        spectra = None
        if setup.plan.gives_spectra:
            spectra = result.parts[0].view(np.float32).reshape(block.count, form.channels, -1)
        cost = max(1.0, (nbytes + (0 if spectra is None else spectra[0].nbytes)) / _CHEAP_BYTES)
        count = max(1, min(block.count, int(self._credit / cost)))
        for index in range(count):
            at = index * block.count // count
            data = block.data[at * setup.record_bytes :][:nbytes].copy()
            self._previews.append(Preview(block.record + at, data, None if spectra is None else spectra[at].copy()))
        self._credit -= count * cost

    def add_to(self, report: Report) -> Report:
        previews, self._previews = tuple(self._previews), []
        self._credit = min(_BURST, self._credit + (report.time_ns - report.since_ns) * _PER_NS)
        return replace(report, previews=previews)
