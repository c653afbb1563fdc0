"""A large Chrome trace, read in a child process, since parsing it here would freeze the window."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from multiprocessing import Pipe
from pathlib import Path
from subprocess import DEVNULL
from typing import NoReturn

import numpy as np

from qmon.analysis.history.detail import MAX_ROWS
from qmon.analysis.history.history import History
from qmon.ipc.channel import Channel
from qmon.ipc.spawn import describe_exit, inherited_pipe, spawn, take_signals
from qmon.model.endings import Ending
from qmon.model.errors import Failure, QmonError
from qmon.model.messages import ExternalTraceInfo, Finished, Message, Report
from qmon.model.program.info import Acquisition
from qmon.programs.traces.chrome_file import MAX_BYTES, TraceFile
from qmon.programs.traces.external import ForeignTrace
from qmon.programs.view import ProgramView

READER_FLAG = "--trace-reader-process"  # repeated in __main__, which must not import this module
_PART_ROWS = 10_000
_PUMP_S = 0.01
_MIN_EVENT_BYTES = 64


class LargeTrace(ProgramView):
    """Starts empty, and `pump` fills it. A problem in the file then arrives as a `Finished` with an error."""

    def __init__(self, path: Path, acquisition: Acquisition | None) -> None:
        TraceFile(path)  # raises at once if the file is not a trace
        self.history = History(MAX_ROWS + MAX_BYTES // _MIN_EVENT_BYTES)
        self.history.add(ExternalTraceInfo(f"{path.name} (reading…)", (), ()))
        self._pipe, other = Pipe()
        with other:
            self._reader = spawn(READER_FLAG, other.fileno(), stdin=DEVNULL)
        self._channel = Channel(self._pipe)
        self._channel.send((str(path), acquisition))

    def pump(self, timeout_s: float = 0) -> list[Message]:
        messages: list[Message] = []
        end_s = time.monotonic() + timeout_s + _PUMP_S
        while not (self.history.finished or self._pipe.closed) and time.monotonic() < end_s:
            try:
                if not self._pipe.poll(0 if messages else timeout_s):
                    break
                message = self._channel.receive()
            except (OSError, EOFError):
                self.close()
                ending = describe_exit(self._reader.returncode)
                message = Finished(Ending.ERROR, Failure(f"The trace reader ended with {ending}. Free some memory."))
            self.history.add(message)
            messages.append(message)
        return messages + self.advice_news()

    def close(self) -> None:
        self._pipe.close()
        self._reader.kill()
        self._reader.wait()


def _parts(report: Report) -> Iterator[Report]:
    """Splits a report, in time order, into parts that are small enough to add between two frames."""
    tables = [rows.take(np.argsort(rows["start"], kind="stable")) for rows in report.tables]
    since_ns, firsts = report.since_ns, [0] * len(tables)
    for until_ns in [*max(tables, key=len)["start"][_PART_ROWS::_PART_ROWS].tolist(), None]:
        ends = [len(rows) if until_ns is None else int(np.searchsorted(rows["start"], until_ns)) for rows in tables]
        commands, fills, spans, losses = (
            rows[first:end] for rows, first, end in zip(tables, firsts, ends, strict=True)
        )
        time_ns = report.time_ns if until_ns is None else max(since_ns, until_ns)
        yield replace(
            report,
            since_ns=since_ns,
            time_ns=time_ns,
            settled_ns=time_ns,
            commands=commands,
            fills=fills,
            spans=spans,
            losses=losses,
        )
        since_ns, firsts = time_ns, ends


def read_for_parent(handle: int) -> NoReturn:
    """The reading process. It ends with the trace, or when its parent has gone."""
    take_signals(lambda number: os._exit(1))
    pipe = inherited_pipe(handle)
    channel = Channel(pipe)
    with suppress(OSError, EOFError):
        name, acquisition = channel.receive()
        try:
            trace = ForeignTrace(Path(name), acquisition)
        except QmonError as error:
            channel.send(Finished(Ending.ERROR, error))
            os._exit(0)
        missing = trace.history.detail.missing
        for start_ns, end_ns in zip(missing.starts.tolist(), missing.ends.tolist(), strict=True):
            channel.send(Report(start_ns, end_ns, detailed=False))
        while not pipe.poll() and ((messages := trace.pump(0.1)) or not trace.history.finished):
            for message in messages:
                for part in _parts(message) if isinstance(message, Report) else [message]:
                    channel.send(part)
    os._exit(0)
