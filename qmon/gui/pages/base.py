"""What the doctor, compare and tune pages share: a Run button, progress, cancelling, and the device to themselves."""

from collections.abc import Callable
from typing import Any

from PySide6.QtWidgets import QProgressBar, QWidget

from qmon.experiments.job import Job
from qmon.experiments.trials import as_seen
from qmon.gui.background import Background
from qmon.gui.controller import Controller
from qmon.gui.theme import Theme
from qmon.gui.widgets import button, label, row, yielding
from qmon.model.errors import QmonError
from qmon.model.settings import Settings


class ExperimentPage(QWidget):
    def __init__(self, controller: Controller, theme: Theme, verb: str, purpose: str) -> None:
        super().__init__()
        self.controller, self.theme, self._purpose = controller, theme, purpose
        self.run_button = button(verb, f"{purpose} A running acquisition stops meanwhile.", self.run)
        self.cancel_button = button("Cancel", "Stop without a result.", lambda: self.background.cancel())
        self.bar = QProgressBar(maximum=1000, textVisible=False)
        self.bar.setMaximumWidth(220)
        self.doing = yielding(label(faint=True))
        self.verdict = label(purpose, 1.1, wraps=True)
        self.controls = row(self.run_button, self.cancel_button, self.bar, (self.doing, 1))
        self.background = Background(self)
        self.background.progressed.connect(self._progressed)
        self.background.succeeded.connect(self.show_result)
        self.background.failed.connect(self.verdict.setText)
        self.background.ended.connect(self._ended)
        self._resumes = False
        self._show_busy(False)

    def prepare(self) -> Callable[[Job], Any]:
        """The work to be done on another thread. Raises BadInput if the page is not filled in properly."""
        raise NotImplementedError

    def present_settings(self) -> Settings:
        controller = self.controller
        return controller.settings if controller.path else as_seen(controller.watched.history, controller.settings)

    def clear_result(self) -> None:
        raise NotImplementedError

    def show_result(self, result: Any) -> None:
        raise NotImplementedError

    def set_theme(self, theme: Theme) -> None:
        self.theme = theme

    def run(self) -> None:
        controller = self.controller
        try:
            work = self.prepare()
        except QmonError as error:
            self.verdict.setText(str(error))
            return
        if controller.experimenting:
            controller.noticed.emit("Doctor, Compare or Tune is using the device. Wait for it, or cancel it there.")
        elif controller.may_interrupt("This measurement"):
            self._resumes = controller.session is not None and not controller.session.stopping
            controller.experimenting = True
            self._show_busy(True)
            self.verdict.setText(self._purpose)
            self.clear_result()
            self.doing.setText("Stopping the run")
            controller.stop_then(lambda: self.background.start(work))

    def _show_busy(self, busy: bool) -> None:
        self.run_button.setEnabled(not busy)
        self.cancel_button.setVisible(busy)
        self.bar.setVisible(busy)
        self._progressed(0, "")

    def _progressed(self, share: float, text: str) -> None:
        self.bar.setValue(round(1000 * share))
        self.doing.setText(text)

    def _ended(self) -> None:
        self.controller.experimenting = False
        self._show_busy(False)
        if self._resumes:
            self.controller.start()
        self.controller.changed.emit()
