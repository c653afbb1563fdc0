"""The toolbar's Save data button, which also shows the progress of saving."""

from pathlib import Path

from PySide6.QtWidgets import QPushButton

from qmon.analysis.saving import current_output, current_saving
from qmon.gui.controller import Controller
from qmon.gui.dialogs.save_data import SaveDataDialog
from qmon.gui.parts.widgets import tip
from qmon.model.messages import RunEvent
from qmon.model.results.condition import LAST
from qmon.model.results.saving import Saves, SavingStatus, StartSaving, StopSaving
from qmon.model.units import counted, format_bytes, format_rate

_IDLE = "Save data…"
_HELP = "Save results and the input: all, some, around events, or as one snapshot (Ctrl+D)."
_WIDEST = "● Saving 8,888 records_"


def _count(records: int) -> str:
    return format_rate(records) if records >= 10**6 else f"{records:,}"


def _progress(status: SavingStatus, verb: str) -> str:
    if status.keep == LAST:
        return "● Awaiting the last"
    wanted = f" of {_count(status.wanted)}" if status.wanted else f" record{'s' * (status.saved != 1)}"
    return f"● {'Skipping' if status.skipped else verb} {_count(status.saved)}{wanted}"


def _details(status: SavingStatus) -> str:
    name = Path(status.last_file or status.file).name
    text = f"{counted(status.saved, 'record')} ({format_bytes(status.saved_bytes)}) written to {name}"
    if status.keep not in (None, LAST):
        text += f", in {counted(status.events, 'event')}"
    text += f", {status.skipped:,} skipped. {status.why_skipped}" if status.skipped else "."
    return f"{text} {status.disk}" if status.disk else text


class SaveButton(QPushButton):
    """Shows the state that the engine reports, so all windows on a station agree, whichever started saving."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(_IDLE, autoDefault=False)
        self._controller = controller
        self._last: StartSaving | None = None
        self.setCheckable(True)
        self.clicked.connect(self.toggle_saving)
        controller.heard.connect(self._handle_event)
        controller.changed.connect(self.refresh)
        self.refresh()

    def _saving(self) -> SavingStatus | None:
        return current_saving(self._controller.watched.history) if self._controller.session else None

    def _handle_event(self, event: RunEvent) -> None:
        if isinstance(event, Saves):
            self.refresh()

    def refresh(self) -> None:
        controller = self._controller
        saving = self._saving()
        output = current_output(controller.watched.history) if controller.session else None
        runs = bool(controller.session and controller.watched.history.setup and not controller.session.stopping)
        self.setEnabled(runs and controller.may_control and not (saving and saving.state == "closing"))
        self.setChecked(saving is not None)
        # Reserve room for any count, so that the toolbar does not shift as it grows.
        self.setMinimumWidth(self.fontMetrics().horizontalAdvance(_WIDEST) if saving or output else 0)
        if saving is not None:
            waiting = {"opening": "Opening…", "closing": "Finishing…"}
            self.setText(waiting.get(saving.state) or _progress(saving, "Saving"))
            self.setToolTip(tip(f"{_details(saving)} Click to stop saving. The run continues."))
        elif output is not None:
            self.setText(_progress(output, "Writing"))
            words = "This is the output of the whole run. Click to save data to another file as well (Ctrl+D)."
            self.setToolTip(tip(f"{_details(output)} {words}"))
        else:
            self.setText(_IDLE)
            self.setToolTip(tip(_HELP if runs else f"{_HELP} Start a run first."))

    def toggle_saving(self) -> None:
        if saving := self._saving():
            self._controller.send(StopSaving(saving.key))
        else:
            self.ask()
        self.refresh()

    def ask(self, for_snapshot: bool = False, keep: str | None = None) -> None:
        """Open the Save data dialog. While data is already being saved, it offers only a snapshot."""
        controller = self._controller
        if not (controller.session and (setup := controller.watched.history.setup)):
            controller.failed.emit("There is no data to save, because nothing is running. Start a run first.")
            return
        # The measured rate dips during a stall, which would understate the disk space needed.
        per_s = setup.rate if setup.paced else controller.status().input_per_s
        dialog = SaveDataDialog(self, setup, per_s, self._last, controller.remote)
        if keep is not None:
            dialog.fields["keep"].setText(keep)
        for one in (dialog.start, dialog.last):
            one.setEnabled(not self._saving())
        if for_snapshot or self._saving():
            dialog.start.setDefault(False)
            dialog.snapshot.setDefault(True)
        dialog.exec()
        dialog.deleteLater()
        if dialog.request and not controller.session:
            controller.failed.emit("Nothing was saved, because the run ended while the dialog was open.")
        elif dialog.request:
            self._last = dialog.request
            controller.failed.emit("")
            controller.send(dialog.request)
