"""From a file's name to something that can be watched."""

from pathlib import Path

from qmon.control.playback import Playback
from qmon.control.watched import Watched
from qmon.model.errors import BadInput
from qmon.storage.recording_reader import SQLITE_MAGIC


def open_trace(path: Path) -> Watched:
    """A recording, or another program's Chrome trace."""
    path = path.expanduser()
    try:
        if path.exists() and not path.is_file():
            raise BadInput(f"{path} is not a file. Name a recording or a Chrome trace.")
        if path.suffix.lower() in (".json", ".gz"):
            from qmon.control.foreign import ForeignTrace

            return ForeignTrace(path)
        with path.open("rb") as file:
            magic = file.read(len(SQLITE_MAGIC))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if not magic:
        raise BadInput(f"{path} is empty. If a recording is about to start there, try again in a moment.")
    if magic != SQLITE_MAGIC:
        raise BadInput(f"{path} is not a recording. Name a .qmon file, or a Chrome trace ending in .json or .json.gz.")
    return Playback(path)
