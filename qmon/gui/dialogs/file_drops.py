"""Files that are dropped on the window."""

import contextlib
from pathlib import Path

from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QWidget


def dropped_files(event: QDropEvent) -> list[Path]:
    return [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]


def _is_trace(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(4096)
            is_json = path.name.lower().endswith((".json", ".json.gz")) and b'"core:' not in head
            return is_json or head.startswith(b"SQLite format 3")
    return False


class FileDrops(QObject):
    """Makes a widget accept dropped files, and emits a signal for the kind of file after the drag has ended."""

    samples = Signal(Path)
    trace = Signal(Path)
    settings = Signal(Path)
    refused = Signal(str)
    _dropped = Signal(list)

    def __init__(self, widget: QWidget) -> None:
        super().__init__(widget)
        # Queued, because a dialog opened inside the drop event would block the program that the file came from.
        self._dropped.connect(self._classify, Qt.ConnectionType.QueuedConnection)
        widget.setAcceptDrops(True)
        widget.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not isinstance(event, QDropEvent) or not (paths := dropped_files(event)):
            return False
        event.setDropAction(Qt.DropAction.CopyAction)  # after a move, a file manager would delete the file
        event.accept()
        if event.type() == QEvent.Type.Drop:
            self._dropped.emit(paths)
        return True

    def _classify(self, paths: list[Path]) -> None:
        recordings = {path.with_suffix("") if path.suffix.startswith(".sigmf-") else path for path in paths}
        if len(recordings) > 1:
            remedy = "Drop one, or for numbered images their folder."
            self.refused.emit(f"{len(paths)} files were dropped, and qmon opens one at a time. {remedy}")
        elif _is_trace(paths[0]):
            self.trace.emit(paths[0])
        elif paths[0].suffix.lower() == ".toml":
            self.settings.emit(paths[0])
        else:
            self.samples.emit(paths[0])
