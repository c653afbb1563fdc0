"""Connects the engine to its sources and sinks. This code runs in the engine's process or thread."""

from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

import filelock  # noqa: F401  # or the first save would import it in the middle of a run

from qmon.engine.process.rehearsing import rehearse
from qmon.engine.wiring import Wiring
from qmon.engine.worker import Worker
from qmon.model.messages import Message, Notice, Report, Request, Setup
from qmon.model.results.saving import AbandonResults
from qmon.model.steps import Steps
from qmon.results.host.late_sink import saving_sink
from qmon.results.live.reader import Reader
from qmon.results.live.sink import LiveSink
from qmon.results.previews import PreviewSink
from qmon.results.saving.closing import Closing
from qmon.results.saving.sink import SavingSink
from qmon.results.saving.target import reserve_outputs
from qmon.results.sink import Provenance, Sink
from qmon.sources.files.tables import read_array
from qmon.sources.interface.source import Source
from qmon.sources.registry import open_source


def serve(
    requests: SimpleQueue[Request | None],
    send: Callable[[Message], None],
    publish: Callable[[Report], Steps[None]] | None = None,
) -> None:
    ended_readers: list[Reader] = []

    def send_at_once(report: Report) -> Steps[None]:
        send(report)
        yield

    def given_up() -> bool:
        """Peeks at the requests while a sink is closing, when the run no longer reads them. None is removed."""
        waiting = [requests.get() for _ in range(requests.qsize())]
        for request in waiting:
            requests.put(request)
        return any(isinstance(request, AbandonResults) for request in waiting)

    def open_sinks(setup: Setup, source: Source, provenance: Provenance) -> list[Sink]:
        closing = Closing(lambda text: send(Notice(text)), max(1, setup.settings.hang_timeout / 2), given_up)
        open_saving = partial(SavingSink, source_files=source.files, send=send, closing=closing)
        previews = PreviewSink(setup, provenance)
        return [previews, LiveSink(setup, send, ended_readers), saving_sink(setup, provenance, open_saving)]

    Worker(
        Wiring(
            send,
            publish or send_at_once,
            requests,
            open_source,
            open_sinks,
            reserve_outputs=reserve_outputs,
            read_array=read_array,
            rehearse=rehearse,
        )
    ).serve()
