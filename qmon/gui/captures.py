"""The values of a run's tables, for saving them alone or beside a settings file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QObject, QTimer, Signal

from qmon.gui.controller import Controller
from qmon.model.errors import Failure, QmonError
from qmon.model.messages import RunEvent
from qmon.model.processing import CaptureTable, FetchTable, TableStatus, TableValues
from qmon.model.settings import Settings
from qmon.station.link.protocol import Answer
from qmon.storage.files import replacing

Values = dict[str, NDArray[Any]]  # by table


def save_table(values: NDArray[Any], path: Path) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.save(file, values)


def with_tables_saved(settings: Settings, captured: Values, settings_path: Path) -> Settings:
    """Writes each table beside the settings file, as `lab.dark.npy` for `lab.toml`. The result loads them."""
    files = dict(settings.table)
    for name, values in captured.items():
        path = settings_path.absolute().with_name(f"{settings_path.stem}.{name}.npy")
        save_table(values, path)
        files[name] = str(path)
    return replace(settings, table=tuple(sorted(files.items())))


class Captures(QObject):
    """Fetches tables from the engine. It keeps a copy of each capture, since a stopped run cannot be asked."""

    changed = Signal()

    def __init__(self, controller: Controller, parent: QObject) -> None:
        super().__init__(parent)
        self._controller = controller
        self.requested: str | None = None  # the table whose capture this window has asked for and awaits
        self._values: Values = {}
        self._capturing: str | None = None
        self._station = controller.station
        controller.heard.connect(self._hear)
        controller.replaced.connect(self._forget_other_station)

    def _forget_other_station(self) -> None:
        if self._controller.station not in (None, self._station):
            self._station = self._controller.station
            self._values = {}

    def _hear(self, event: RunEvent) -> None:
        controller = self._controller
        if isinstance(event, TableValues):
            self._values[event.name] = event.values
        elif isinstance(event, TableStatus):
            finished = self._capturing
            self._capturing = event.capturing
            if finished and finished != event.capturing and controller.session:
                self._values.pop(finished, None)
                controller.session.ask(FetchTable(finished))

    def capture(self, name: str, records: int) -> None:
        if session := self._controller.session:
            self.requested = name
            session.ask(CaptureTable(name, records), self._captured)
            self.changed.emit()

    def _captured(self, answer: Answer) -> None:
        self.requested = None
        self.changed.emit()
        if answer.error:
            self._controller.failed.emit(str(answer.error))

    def has(self, name: str) -> bool:
        return self._controller.session is not None or (
            name in self._values and name in self._controller.captured_tables
        )

    def fetch(self, names: Sequence[str], then: Callable[[Values], object]) -> None:
        """Calls `then` with the values that are in use. Any failure is reported, and so is one of `then`."""
        session = self._controller.session
        if session is None or not names:
            self._deliver(names, then, Answer())
            return
        for name in names:
            self._values.pop(name, None)
        for name in names[:-1]:
            session.ask(FetchTable(name))
        # The answer can overtake the values on their way to `_hear`, within one turn of the controller.
        session.ask(
            FetchTable(names[-1]), lambda answer: QTimer.singleShot(0, self, lambda: self._deliver(names, then, answer))
        )

    def _deliver(self, names: Sequence[str], then: Callable[[Values], object], answer: Answer) -> None:
        try:
            if missing := [name for name in names if name not in self._values]:
                reason = answer.error or "Start the run, and save again."
                raise Failure(f"Nothing was saved, because the table {missing[0]} could not be fetched. {reason}")
            then({name: self._values[name] for name in names})
        except QmonError as error:
            self._controller.failed.emit(str(error))
