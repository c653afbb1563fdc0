"""The dialog that asks what to export, and for a note."""

from PySide6.QtWidgets import QDialog, QLineEdit, QWidget

from qmon.gui.parts.widgets import CheckBox, RadioButton, button, column, label, row

SAVE, COPY = 2, 3  # what `exec` returns
_ABOUT = (
    "The picture shows the moment at which you chose Export.\n"
    "Its caption names the source, device, driver, settings, and the figures of the time shown."
)


class ExportDialog(QDialog):
    def __init__(self, parent: QWidget, note: str, has_timeline: bool) -> None:
        super().__init__(parent)
        self.setWindowTitle("Export a picture")
        self.timeline, self.window_ = RadioButton("The &timeline"), RadioButton("The whole &window")
        self.timeline.setEnabled(has_timeline)
        (self.timeline if has_timeline else self.window_).setChecked(True)
        self.trends = CheckBox("with the t&rends")
        self.timeline.toggled.connect(self.trends.setEnabled)
        self.note = QLineEdit(note, placeholderText="Your note, for the caption", maxLength=2000)
        save = button("&Save as PNG, SVG or PDF…", "The file extension sets the format.", lambda: self.done(SAVE))
        save.setDefault(True)
        copy = button("&Copy", "Put the picture on the clipboard.", lambda: self.done(COPY))
        words = label(_ABOUT, faint=True)
        cancel = button("Cancel", "", self.reject)
        self.setLayout(
            column(
                row(self.timeline, self.trends, None),
                self.window_,
                self.note,
                words,
                row(None, cancel, copy, save),
                margin=10,
                spacing=8,
            )
        )
        self.note.setFocus()
