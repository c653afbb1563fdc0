"""Tying the engine to sources and writers. This runs wherever the engine does."""

from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue

from qmon.engine.run import Wiring
from qmon.engine.worker import Worker
from qmon.model.errors import BadInput
from qmon.model.messages import Message, Request, Setup
from qmon.model.source import ResultWriter
from qmon.sources.registry import open_source
from qmon.storage.files import claim
from qmon.storage.result_bin import BinFile
from qmon.storage.results import QueuedWriter


def _open_writer(setup: Setup, wall_time_s: float) -> ResultWriter | None:
    settings = setup.settings
    if settings.output is None:
        return None
    path, source = claim(settings.output, settings.force), Path(settings.source).expanduser()
    try:
        if setup.source.kind == "REPLAY" and path.exists() and source.exists() and path.samefile(source):
            raise BadInput(f"{path} is the source. Name another output file.")
        return QueuedWriter(BinFile(path))
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror or error}. Name another file.") from None


def serve(requests: SimpleQueue[Request | None], send: Callable[[Message], None]) -> None:
    Worker(Wiring(send, requests, open_source, _open_writer)).serve()
