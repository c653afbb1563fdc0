"""The field for the `output` option, with a Browse button."""

from PySide6.QtCore import QDir
from PySide6.QtWidgets import QFileDialog

from qmon.gui.parts.fields import TextField
from qmon.gui.parts.labels import explanation
from qmon.gui.parts.widgets import button, tip
from qmon.model.results.file_names import SUFFIXES, Format
from qmon.model.settings import OPTIONS

# The suffix for each filter of a file dialog.
FILTERS = {f"{form} ({' '.join(f'*{one}' for one in suffixes)})": suffixes[0] for form, suffixes in SUFFIXES.items()}
FILTERS |= {f"{Format.RAW} (*.bin)": ".bin", "All files (*)": ""}


class OutputField(TextField):
    def __init__(self) -> None:
        super().__init__("none")
        self.setToolTip(tip(explanation(OPTIONS["output"])))
        self.browse = button("Browse…", "Choose the file for the results of the whole run.", self._browse)
        layout = self.layout()
        assert layout is not None
        layout.addWidget(self.browse)

    def _browse(self) -> None:
        dialog = QFileDialog(self, "Write the results to", acceptMode=QFileDialog.AcceptMode.AcceptSave)
        dialog.setOption(QFileDialog.Option.DontConfirmOverwrite)  # the controller asks when the run starts
        dialog.setNameFilters(list(FILTERS))
        dialog.setDefaultSuffix("h5")
        dialog.filterSelected.connect(lambda chosen: dialog.setDefaultSuffix(FILTERS[chosen]))
        dialog.selectFile(self.edit.text())
        if dialog.exec():
            self.edit.setText(name := QDir.toNativeSeparators(dialog.selectedFiles()[0]))
            self.edited.emit(name)
        dialog.deleteLater()
