"""A form for any set of options, and a dialog that applies all its changes at once."""

from collections.abc import Iterable

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QFormLayout, QLayout, QTabWidget, QWidget

from qmon.gui.dialogs.output_field import OutputField
from qmon.gui.parts.fields import field_for
from qmon.gui.parts.labels import explanation, title, with_labels
from qmon.gui.parts.widgets import column, holding, label, tip
from qmon.model.errors import BadInput
from qmon.model.settings import OPTIONS, Settings


def in_group(group: str) -> list[str]:
    return [name for name, option in OPTIONS.items() if option.group == group]


class OptionsForm(QWidget):
    edited = Signal(str, str)

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__()
        self.fields = {name: OutputField() if name == "output" else field_for(OPTIONS[name]) for name in names}
        form = QFormLayout(self, verticalSpacing=4)
        self._form = form
        form.setContentsMargins(6, 6, 6, 6)
        for name, field in self.fields.items():
            field.edited.connect(lambda text, name=name: self.edited.emit(name, text))
            form.addRow(caption := label(title(OPTIONS[name])), field)
            caption.setToolTip(tip(explanation(OPTIONS[name])))

    def leave_out(self, names: set[str]) -> None:
        for name, field in self.fields.items():
            self._form.setRowVisible(field, name not in names)

    def show_settings(self, settings: Settings) -> None:
        for name, field in self.fields.items():
            field.show_text(settings.text(name))


class OptionsDialog(QDialog):
    def __init__(
        self, parent: QWidget, name: str, settings: Settings, pages: dict[str, list[str]], above: QLayout | None = None
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle(name)
        self.settings, self._problems = settings, dict[str, str]()
        self.forms = [OptionsForm(names) for names in pages.values()]
        tabs = self.tabs = QTabWidget(tabBarAutoHide=True)
        for page, form in zip(pages, self.forms, strict=True):
            tabs.addTab(holding(column(form, None)), page)
            form.edited.connect(self.edit)
            form.show_settings(settings)
        self.problem = label(bold=True, wraps=True)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.setLayout(column(*([above] if above else []), (tabs, 1), self.problem, buttons, margin=10, spacing=8))
        self.setMinimumWidth(560)

    def edit(self, name: str, text: str) -> None:
        self._problems.pop(name, None)
        try:
            self.settings = self.settings.with_text(name, text)
        except BadInput as error:
            self._problems[name] = with_labels(str(error))
        self.problem.setText("\n".join(self._problems.values()))

    def accept(self) -> None:
        self.setFocus()  # commits the text of a field that is still being edited
        if not self._problems:
            super().accept()


def all_options_dialog(parent: QWidget, settings: Settings, first: str) -> OptionsDialog:
    groups = dict.fromkeys(option.group for option in OPTIONS.values())
    dialog = OptionsDialog(parent, "All options", settings, {group: in_group(group) for group in groups})
    dialog.tabs.setCurrentIndex(list(groups).index(first))
    return dialog
