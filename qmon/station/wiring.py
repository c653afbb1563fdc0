"""Tying the engine to sources and writers. This runs wherever the engine does."""

import time
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue

from qmon.engine.run import Wiring
from qmon.engine.worker import Worker
from qmon.model.errors import BadInput
from qmon.model.messages import Message, Notice, Request, Setup
from qmon.model.sink import Sink
from qmon.model.source import Source
from qmon.results.previews import PreviewSink
from qmon.results.raw import BinFile
from qmon.results.writer import FULL, QueuedWriter, ResultFile
from qmon.sources.registry import open_source
from qmon.storage.files import claim, write_failure


def _open_file(setup: Setup, output: str, wall_time_s: float) -> ResultFile:
    path, source = claim(output, setup.settings.force), Path(setup.settings.source).expanduser()
    try:
        if setup.source.kind == "REPLAY" and path.exists():
            pair = (".sigmf-meta", ".sigmf-data") if source.suffix.startswith(".sigmf-") else ()
            if any(one.exists() and path.samefile(one) for one in (source, *map(source.with_suffix, pair))):
                raise BadInput(f"{path} is the source. Name another output file.")
        if path.suffix.lower() not in (".h5", ".hdf5"):
            return BinFile(path)
        from qmon.results.hdf5 import H5File  # a large library

        return H5File(path, setup, wall_time_s)
    except OSError as error:
        if error.errno in FULL:
            raise write_failure(path, error) from None
        raise BadInput(f"Cannot write {path}: {error.strerror or error}. Name another file.") from None


def serve(requests: SimpleQueue[Request | None], send: Callable[[Message], None]) -> None:
    def open_sinks(setup: Setup, source: Source) -> list[Sink]:
        sinks: list[Sink] = [PreviewSink(setup)]
        if (output := setup.settings.output) is not None:
            file = _open_file(setup, output, time.time())
            sinks.append(QueuedWriter(file, lambda text: send(Notice(text)), max(1, setup.settings.hang_timeout / 2)))
        return sinks

    Worker(Wiring(send, requests, open_source, open_sinks)).serve()
