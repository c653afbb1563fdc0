"""The options that change how work is scheduled, for finding out how a driver behaves."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from qmon.gui.dialogs.options_form import OptionsForm, in_group
from qmon.gui.parts.widgets import button, column, row
from qmon.model.settings import Settings


class ExperimentsPanel(QWidget):
    edited = Signal(str, str)
    dismissed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._form = OptionsForm(["layout", *in_group("Experiments")])
        self._form.edited.connect(self.edited)
        self.fields = self._form.fields
        hide = button("Hide this panel", "Its settings stay. The Run menu opens it again.", self.dismissed.emit)
        self.setLayout(column(self._form, row(None, hide, margin=4), None, spacing=0))

    def show_settings(self, settings: Settings) -> None:
        self._form.show_settings(settings)
