"""What the engine is given by the process that runs it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from queue import SimpleQueue

from qmon.engine.pipeline.tables import ReadArray, no_files
from qmon.engine.rehearsal import Rehearsal
from qmon.model.messages import Message, Report, Request, Setup
from qmon.model.settings import Settings
from qmon.model.steps import Steps
from qmon.results.sink import Provenance, Sink
from qmon.sources.interface.source import Source


@dataclass(frozen=True, slots=True)
class Wiring:
    """The callbacks and the request queue that connect the engine to the rest of qmon."""

    send: Callable[[Message], None]
    publish: Callable[[Report], Steps[None]]  # sends a report, encoding it in short steps
    requests: SimpleQueue[Request | None]  # None ends the worker
    open_source: Callable[[Settings], Source]
    open_sinks: Callable[[Setup, Source, Provenance], list[Sink]]
    reserve_outputs: Callable[[Settings], AbstractContextManager[object]] = nullcontext
    read_array: ReadArray = no_files
    rehearse: Callable[[Rehearsal], None] = lambda rehearsal: None  # performs it in another process
