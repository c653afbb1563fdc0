"""From a file's name to something that can be watched."""

from pathlib import Path

from qmon.model.errors import BadInput
from qmon.station.views.playback import Playback
from qmon.station.views.run_view import RunView


def open_trace(path: Path) -> RunView:
    """A recording, or another program's Chrome trace."""
    path = path.expanduser()
    try:
        if path.exists() and not path.is_file():
            raise BadInput(f"{path} is not a file. Name a recording or a Chrome trace.")
        if path.suffix.lower() in (".json", ".gz"):
            from qmon.station.views.external import ForeignTrace

            return ForeignTrace(path)
        # Only SQLite may open it: closing any other handle would drop the locks of a recorder in this process.
        if not path.stat().st_size:
            raise BadInput(f"{path} is empty. If a recording is about to start there, try again in a moment.")
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return Playback(path)
