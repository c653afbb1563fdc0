"""From a file's name to something that can be watched."""

from pathlib import Path

from qmon.control.playback import Playback
from qmon.control.watched import Watched
from qmon.model.errors import BadInput


def open_trace(path: Path) -> Watched:
    """A recording, or another program's Chrome trace."""
    path = path.expanduser()
    try:
        if path.exists() and not path.is_file():
            raise BadInput(f"{path} is not a file. Name a recording or a Chrome trace.")
        if path.suffix.lower() in (".json", ".gz"):
            from qmon.control.foreign import ForeignTrace

            return ForeignTrace(path)
        # Only SQLite may open it: closing any other handle would drop the locks of a recorder in this process.
        if not path.stat().st_size:
            raise BadInput(f"{path} is empty. If a recording is about to start there, try again in a moment.")
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return Playback(path)
