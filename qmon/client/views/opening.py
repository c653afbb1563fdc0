"""Opening a recording or a trace file as a `RunView`."""

from contextlib import closing
from pathlib import Path

from qmon.analysis.run_view import RunView
from qmon.client.views.playback import Playback
from qmon.model.errors import BadInput
from qmon.model.messages import Message
from qmon.model.program.info import Acquisition
from qmon.programs.recounted import Recounted
from qmon.programs.view import ProgramView

_LARGE_BYTES = {".json": 2 << 20, ".gz": 100 << 10}


class Recording(ProgramView, Playback):
    """A recording of a qmon run, of a watched program, or from the tracer."""

    def pump(self, timeout_s: float = 0) -> list[Message]:
        return super().pump(timeout_s) + self.advice_news()


def open_trace(
    path: Path, acquisition: Acquisition | None = None, waits: bool = True, cycle: str | None = None
) -> RunView:
    """A recording, or another program's Chrome trace. Without `waits`, a large trace loads during `pump`."""
    if cycle is not None:
        with closing(open_trace(path)) as source:
            return Recounted(source, cycle, acquisition)
    path = path.expanduser()
    try:
        if path.exists() and not path.is_file():
            raise BadInput(f"{path} is not a file. Name a recording or a Chrome trace.")
        if path.suffix.lower() in _LARGE_BYTES:
            from qmon.programs.traces.external import ForeignTrace
            from qmon.programs.traces.large_trace import LargeTrace

            is_large = path.stat().st_size > _LARGE_BYTES[path.suffix.lower()]
            return (LargeTrace if is_large and not waits else ForeignTrace)(path, acquisition)
        if acquisition:
            raise BadInput("A recording has its own deadline. Give the period and buffers when you make it.")
        # Only SQLite may open it: closing any other handle would drop the locks of a recorder in this process.
        if not path.stat().st_size:
            raise BadInput(f"{path} is empty. If a recording is about to start there, try again in a moment.")
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return Recording(path)
