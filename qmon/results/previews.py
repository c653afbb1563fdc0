"""Copies of a few records per second, for the plots."""

import math
from dataclasses import replace

import numpy as np

from qmon.model.messages import Report, RunEvent, RunRequest, Setup, Totals
from qmon.model.processing import ResultsChanged, RunListener
from qmon.model.results.preview import MAX_CROPS, WAVEFORM_FRAMES, WHOLE_BYTES, Preview, ScalarStatistics, shot_frames
from qmon.model.results.tiles import kind_of
from qmon.model.results.viewports import Viewports
from qmon.model.samples import Bytes
from qmon.results.correction import correction_of
from qmon.results.reducer import Latest, Reducer
from qmon.results.sink import Provenance, ResultBlock, Sink

_PREVIEWS_PER_NS = 60e-9
_BURST = 32
_MAX_PER_BLOCK = 4
_MAX_INPUT_BYTES = 512 << 10
_INPUT_BYTES_WITH_LARGE_RESULTS = 8 << 10  # smaller, since input is then copied from every block


class PreviewSink(Sink, RunListener):
    """Takes up to 60 records per second, and every record's scalars.

    The scheduling thread only ever copies small arrays. Large results and corrected images go to a `Reducer`.
    """

    def __init__(self, setup: Setup, provenance: Provenance) -> None:
        self._credit = float(_BURST)
        self._credited_ns = 0
        self._ordinal = 0
        self._previews: list[Preview] = []
        self._first_record: float = 0  # earlier records were computed for other axes
        self._reducer = Reducer()
        self._setup: Setup | None = None
        self._provenance = provenance
        self.change(setup)

    def describe(self, provenance: Provenance) -> None:
        self._provenance = provenance

    def change(self, setup: Setup) -> None:
        results = setup.plan.results
        form = setup.source.format
        if self._setup is None or self._setup.plan.results != results:
            scalars = (at for at, info in enumerate(results) if kind_of(info) == "scalars" and not info.is_raw)
            self._scalars: dict[int, list[Bytes]] = {at: [] for at in scalars}
            self._summaries: dict[int, ScalarStatistics] = {}
            self._skipped: ResultBlock | None = None  # the latest block, if it got no preview
            if self._setup is not None and self._setup.settings.param != setup.settings.param:
                self._first_record = math.inf  # chains with the old values may be in flight, until `ResultsChanged`
        self._setup, self._results = setup, results
        self._shapes = tuple(info.shape for info in results)
        typed_bytes = sum(info.nbytes for info in results if not info.is_raw)
        self._correction = correction_of(setup.plan, self._provenance)
        self._is_large = typed_bytes > WHOLE_BYTES or self._correction is not None
        frames = max(WAVEFORM_FRAMES, shot_frames(setup.source), 0 if typed_bytes else setup.settings.fft_size)
        frames = min(frames, form.frames_in(_INPUT_BYTES_WITH_LARGE_RESULTS if self._is_large else _MAX_INPUT_BYTES))
        self._input_bytes = 0 if setup.source.peer else min(setup.record_bytes, form.nbytes(max(1, frames)))
        self._record_bytes, self._has_typed = setup.record_bytes, bool(typed_bytes)
        self._cost = max(1.0, (self._input_bytes + typed_bytes) / WHOLE_BYTES)
        self._reducer.latest = None  # release the reference to the old pool's memory
        if self._is_large:
            self._reducer.start()

    @property
    def input_bytes(self) -> int:
        return self._input_bytes

    def hear(self, message: RunRequest | RunEvent) -> None:
        if isinstance(message, Viewports):
            crops = dict.fromkeys(crop for viewport in message.all for crop in viewport.crops)
            self._reducer.crops = tuple(crops)[:MAX_CROPS]
        elif isinstance(message, ResultsChanged) and self._first_record == math.inf:
            self._first_record = message.record

    def put(self, result: ResultBlock) -> None:
        block = result.block
        self._ordinal += block.count
        for at in self._scalars:
            self._scalars[at].append(result.parts[at].copy())
        if self._is_large:
            self._reducer.latest = self._last_of(result, self._input(result, block.count - 1))
            return
        credit = self._credit + (block.complete_ns - self._credited_ns) * _PREVIEWS_PER_NS
        if credit >= 1 and (self._input_bytes or self._has_typed):
            credit = min(_BURST, credit)
            count = max(1, min(block.count, int(min(credit, _MAX_PER_BLOCK) / self._cost)))
            self._previews += (self._copy(result, block.count * (one + 1) // count - 1) for one in range(count))
            self._credit, self._credited_ns = credit - count * self._cost, block.complete_ns
            self._skipped = None
        elif self._has_typed:
            self._skipped = result

    def _last_of(self, result: ResultBlock, data: Bytes | None) -> Latest:
        return result, tuple(result.parts), self._results, self._correction, self._ordinal - 1, data

    def _input(self, result: ResultBlock, at: int) -> Bytes:
        assert result.block.data is not None
        return result.block.data[at * (self._record_bytes - result.lacks_input) :][: self._input_bytes].copy()

    def _copy(self, result: ResultBlock, at: int) -> Preview:
        block = result.block
        whole = tuple(
            None if info.is_raw else part[at].view(info.dtype).copy()
            for info, part in zip(self._results, result.parts, strict=True)
        )
        return Preview(
            block.record + at,
            self._input(result, at),
            whole,
            time_ns=block.begin_ns + (block.complete_ns - block.begin_ns) * (at + 1) // block.count,
            ordinal=self._ordinal - block.count + at,
            shapes=self._shapes,
        )

    def _catch_up(self) -> None:
        """After a burst, the plots must show its last record."""
        if (
            self._skipped
            and self._skipped.parts
            and (preview := self._reducer.reduce(self._last_of(self._skipped, None)))
        ):
            self._previews.append(preview)
        self._skipped = None

    def _summarise(self) -> None:
        for at, rows in self._scalars.items():
            if rows:
                values = np.concatenate(rows).view(self._results[at].dtype)
                values = np.abs(values) if values.dtype.kind == "c" else values
                with np.errstate(all="ignore"):
                    means = values.mean(0, float)
                summary = ScalarStatistics(at, len(values), means, values.min(0), values.max(0), self._ordinal)
                self._summaries[at] = self._summaries[at].joined(summary) if at in self._summaries else summary
                rows.clear()

    def add_to(self, report: Report) -> Report:
        if not self._previews and self._skipped and report.since_ns > report.totals.processed_at_ns:
            self._catch_up()
        made, self._previews = [*self._reducer.take(), *self._previews], []
        previews = [one for one in made if not one.is_repeat and one.record >= self._first_record]
        self._summarise()
        if previews and self._summaries:
            previews[-1] = replace(previews[-1], summaries=tuple(self._summaries.values()))
            self._summaries = {}
        return replace(report, previews=(*previews, *(one for one in made if one.is_repeat)))

    def close(self, totals: Totals) -> None:
        self._reducer.close()
        self._catch_up()
