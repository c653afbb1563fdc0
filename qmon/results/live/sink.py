"""The sink behind `run.acquire` and `run.results`."""

from collections.abc import Callable
from dataclasses import dataclass

from qmon.model.errors import BadInput
from qmon.model.messages import Done, Message, Report, RunEvent, RunRequest, Setup, Totals
from qmon.model.processing import RunListener
from qmon.model.results.reading import MAX_READERS, CloseReader, OpenReader, ReadBegins, Release
from qmon.model.trace import NEVER
from qmon.results.live.reader import Begin, End, Reader, Rows, Skip
from qmon.results.sink import ResultBlock, Sink

_HELD_BYTES = 32 << 20  # half of what the pool can spare
_WARM_S = 0.2
_MOST_WARM_BYTES = 512 << 20


@dataclass(slots=True)
class _Reading:
    reader: Reader
    request_id: int
    first: int
    end: int


class LiveSink(Sink, RunListener):
    """Offers each result to the readers that want it. A reader that has no room misses it, and is told."""

    def __init__(self, setup: Setup, send: Callable[[Message], None], kept: list[Reader]) -> None:
        """`kept` holds the last run's readers, whose scripts may come for their results until the next run starts."""
        while kept:
            kept.pop().close_file()
        self._kept = kept
        self._send = send
        self._readers: dict[str, Reader] = {}
        self._closing: list[Reader] = []
        self._readings: dict[str, _Reading] = {}
        self._records_per_s = 0.0
        self._last_report = (0, 0)  # its time, and the records processed by then
        self.change(setup)

    def change(self, setup: Setup) -> None:
        self._setup = setup
        self._results = setup.plan.results
        self._row_bytes = sum(info.nbytes for info in self._results)
        self._may_wait = setup.policy == "wait" and setup.source.kind != "LIVE"  # so holding the pool loses nothing

    def hear(self, message: RunRequest | RunEvent) -> None:
        match message:
            case OpenReader():
                self._open(message)
            case ReadBegins(read, first):
                if (reader := self._readers.get(read.reader)) is None or read.reader in self._readings:
                    self._send(Done(read.id, BadInput("The reader is not open, or is still reading.")))
                    return
                end = NEVER if read.records is None else first + read.records
                self._readings[read.reader] = _Reading(reader, read.id, first, end)
                reader.add(Begin(first))
            case Release(name) if name in self._readers:
                self._readers[name].add(message)
            case CloseReader(name) if name in self._readers:
                if name in self._readings:
                    self._finish(name, 0)
                self._closing = [one for one in self._closing if one.is_alive or one.keeps_file]
                self._closing.append(self._readers.pop(name))
                self._closing[-1].add(None)

    def _open(self, request: OpenReader) -> None:
        if len(self._readers) >= MAX_READERS or request.reader in self._readers:
            self._send(Done(request.id, BadInput(f"The run has {MAX_READERS} readers, which is its limit. Close one.")))
            return
        block_bytes = (self._row_bytes + 16) * self._setup.block_records
        warm_bytes = min(_MOST_WARM_BYTES, round(_WARM_S * self._records_per_s * self._row_bytes))
        self._readers[request.reader] = Reader(request, block_bytes, warm_bytes, self._send)

    def put(self, result: ResultBlock) -> None:
        if not self._readings:
            return
        block = result.block
        for name, reading in list(self._readings.items()):
            first = max(0, reading.first - block.record)
            end = min(block.count, reading.end - block.record)
            if first < end:
                reader = reading.reader
                if self._may_wait or reader.held_bytes < _HELD_BYTES:
                    reader.add(Rows(result, first, end, self._results, block.count * self._row_bytes))
                else:
                    reader.add(Skip(end - first))
            if block.record + block.count >= reading.end:
                self._finish(name, reading.end)

    def add_to(self, report: Report) -> Report:
        ledger = report.totals.ledger
        since_ns, processed = self._last_report
        if report.time_ns > since_ns:
            self._records_per_s = (ledger.processed - processed) * 1e9 / (report.time_ns - since_ns)
            self._last_report = report.time_ns, ledger.processed
        if not ledger.in_flight:  # a reading's last records were lost, and no later one has come to show that
            for name, reading in list(self._readings.items()):
                if ledger.produced >= reading.end:
                    self._finish(name, reading.end)
        return report

    def _finish(self, name: str, until: int) -> None:
        reading = self._readings.pop(name)
        reading.reader.add(End(reading.request_id, min(until, reading.end)))

    def close(self, totals: Totals) -> None:
        for name in list(self._readings):
            self._finish(name, totals.ledger.produced)
        for name, reader in list(self._readers.items()):
            reader.keeps_file = True
            self.hear(CloseReader(name))
        for reader in self._closing:
            reader.join()
        self._kept += self._closing
