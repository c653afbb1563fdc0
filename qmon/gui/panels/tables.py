"""The Calibration panel, for the workload's tables and state: load a file, capture records, save, and reset."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from PySide6.QtWidgets import QFileDialog, QInputDialog, QSpinBox, QWidget

from qmon.gui.captures import Captures, save_table
from qmon.gui.controller import Controller
from qmon.gui.dialogs.save import name_to_save
from qmon.gui.parts.fields import guard_wheel
from qmon.gui.parts.widgets import button, clear, column, holding, label, row, scrolling, tip, tool, yielding
from qmon.model.arrays import Table, shape_text
from qmon.model.messages import RunEvent
from qmon.model.processing import (
    MAX_CAPTURED_RECORDS,
    ResetState,
    TableStatus,
)

_CAPTURED_RECORDS = 16


def _default_text(table: Table | None) -> str:
    if table is None:
        return "Default values"
    return "0, 1, 2… by default" if table.default == "index" else f"All {table.default:g} by default"


def _capture_help(table: Table | None) -> str:
    if table and table.is_flat_field:
        return "Light the sensor evenly, below saturation. The gain is set so that the next records come out uniform."
    return "Fill the table with the mean of the next records."


class TableRow(QWidget):
    def __init__(self, name: str, table: Table | None, controller: Controller, captures: Captures) -> None:
        """`table` is None until a run has planned the workload."""
        super().__init__()
        self._table, self._name, self._controller = table, name, controller
        self._captures = captures
        self._is_capturing = False
        self.origin = label(wraps=True)
        self.load = tool("Load…", f"Fill the table from an array file, as --table {self._name}=FILE does.", self._load)
        self.save = tool("Save…", "Write the values in use to a file. Later runs load a saved capture.", self._save)
        self.clear = tool("Clear", "Restore the default values, or cancel a capture.", lambda: self.fill_from(None))
        self.capture = tool("Capture", _capture_help(table), self._capture)
        self.records = QSpinBox(minimum=1, maximum=MAX_CAPTURED_RECORDS, value=_CAPTURED_RECORDS, suffix=" records")
        self.records.setAccessibleName(f"Records to capture for {self._name}")
        guard_wheel(self.records)
        shape = shape_text(table.array.shape) if table else ""
        heading = row(
            label(self._name, bold=True),
            (yielding(label(shape, faint=True)), 1),
            self.load,
            self.save,
            self.clear,
            spacing=4,
        )
        about = label(table.help if table else "", faint=True, wraps=True)
        capturing = holding(row(self.capture, self.records, None))
        self.setLayout(column(heading, about, capturing, self.origin, spacing=3))
        about.setVisible(bool(about.text()))
        capturing.setVisible(bool(table and table.captures))
        self.records.setToolTip(tip("How many records a capture averages."))

    def refresh(self, status: TableStatus | None) -> None:
        controller = self._controller
        running = controller.session is not None and self._table is not None
        self._is_capturing = running and status is not None and status.capturing == self._name
        is_requested = running and self._captures.requested == self._name
        origin = Path(dict(controller.settings.table).get(self._name, "")).name
        is_captured = self._name in controller.captured_tables and (running or not origin)
        if status is not None and (running or is_captured):
            origin = status.origins.get(self._name, "")
        text = f"From {origin}" if origin else _default_text(self._table)
        if status and self._is_capturing:
            text = f"Capturing… {status.percent}%"
        elif is_requested:
            text = "Capturing…"
        elif is_captured:
            text += ". Save settings keeps it."
        elif origin and controller.session is None:
            text += ". Its size is checked at Start."
        self.origin.setText(text)
        self.load.setEnabled(controller.may_control)
        self.clear.setEnabled(controller.may_control and bool(origin or self._is_capturing))
        self.save.setEnabled(self._table is not None and self._captures.has(self._name) and controller.may_control)
        self.capture.setEnabled(
            running and controller.may_control and not (is_requested or (status and status.capturing))
        )

    def fill_from(self, file: str | None) -> None:
        self._controller.replace_table(self._name, file)

    def save_to(self, path: Path) -> None:
        self._captures.fetch([self._name], lambda values: self._write(values[self._name], path))

    def _write(self, values: NDArray[Any], path: Path) -> None:
        controller = self._controller
        save_table(values, path)
        words = f"Saved the table {self._name} as {path}."
        if self._name in controller.captured_tables and not self._is_capturing:  # loading would cancel a capture
            if controller.remote:
                words += " To use it in later runs, copy it to the station's computer and load it."
            else:
                self.fill_from(str(path.absolute()))
                words += " Later runs load it from there."
        controller.noticed.emit(words)

    def _load(self) -> None:
        title = f"Load the table {self._name}"
        if self._controller.remote:
            file, _ = QInputDialog.getText(self, title, "The file's path on the station's computer:")
        else:
            file, _ = QFileDialog.getOpenFileName(self, title)
        if file:
            self.fill_from(file)

    def _save(self) -> None:
        if path := name_to_save(self, f"Save the table {self._name}", self._name, {"NumPy array": "npy"}):
            self.save_to(path)

    def _capture(self) -> None:
        self._captures.capture(self._name, self.records.value())


class TablesPanel(QWidget):
    """A row for each table. It connects itself to the controller's signals."""

    def __init__(self, controller: Controller, captures: Captures) -> None:
        super().__init__()
        self._captures = captures
        self._controller = controller
        self._tables: dict[str, Table | None] = {}
        self.rows: dict[str, TableRow] = {}
        self._box = column(spacing=12)
        self._nothing = label(
            "This workload has no calibration tables, and keeps no state with these settings.", faint=True, wraps=True
        )
        self.reset = button(
            "Reset averages and filters",
            "Zero the workload's state: all that it carries from one record to the next. The tables do not change.",
            self._reset,
        )
        self.setLayout(
            column(scrolling(holding(column(self._nothing, self._box, self.reset, None, margin=6, spacing=12))))
        )
        controller.changed.connect(self.refresh)
        controller.replaced.connect(self.refresh)
        captures.changed.connect(self.refresh)
        controller.heard.connect(self._handle_event)
        self.refresh()

    def refresh(self) -> None:
        controller, history = self._controller, self._controller.watched.history
        setup, settings = history.setup, controller.settings
        tables: dict[str, Table | None]
        if setup and setup.settings.workload == settings.workload:
            tables = {table.array.name: table for table in setup.plan.tables}
            has_state = bool(setup.plan.state or setup.plan.host_stages)
        else:  # a table's file may be the reason that the run did not start
            spec = controller.workload_spec()
            tables, has_state = dict.fromkeys([*(spec.tables if spec else ()), *dict(settings.table)]), False
        if tables != self._tables:
            clear(self._box)
            self._tables, self.rows = (
                tables,
                {name: TableRow(name, table, controller, self._captures) for name, table in tables.items()},
            )
            for one in self.rows.values():
                self._box.addWidget(one)
        status = history.latest.get(TableStatus)
        for one in self.rows.values():
            one.refresh(status if isinstance(status, TableStatus) else None)
        self._nothing.setVisible(not (tables or has_state))
        self.reset.setVisible(has_state)
        self.reset.setEnabled(controller.session is not None and controller.may_control)

    def _handle_event(self, event: RunEvent) -> None:
        if isinstance(event, TableStatus):
            self.refresh()

    def _reset(self) -> None:
        self._controller.send(ResetState())
