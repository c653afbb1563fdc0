"""Choosing a source, with the options that say how to read it."""

from dataclasses import replace
from pathlib import Path

from PySide6.QtWidgets import QComboBox, QDialogButtonBox, QFileDialog, QWidget

from qmon.gui.dialogs.file_drops import FileDrops
from qmon.gui.dialogs.file_preview import FilePreview
from qmon.gui.dialogs.options_form import OptionsDialog, in_group
from qmon.gui.parts.fields import TextField
from qmon.gui.parts.widgets import button, column, label, row, tip
from qmon.model.settings import Settings
from qmon.model.source_kinds import KINDS, SourceInfo, SourceKind, kind_named, names_a_file
from qmon.sources.files.formats import FORMATS

_SOURCE_OPTIONS = [name for name in in_group("Source") if name != "record_size"]


def with_source(settings: Settings, source: str) -> Settings:
    """Switch to another source, and reset the options that described the previous one."""
    defaults = {name: getattr(Settings(), name) for name in (*_SOURCE_OPTIONS, "on_overrun")}
    return replace(replace(settings, **defaults), source=source)


def pick_file(parent: QWidget) -> str:
    filters = [
        f"{kind.title} ({' '.join('*' + suffix for suffix in kind.suffixes)})" for kind in FORMATS if kind.suffixes
    ]
    return QFileDialog.getOpenFileName(parent, "Replay a file", "", ";;".join(["All files (*)", *filters]))[0]


def _unfitting_options(kind: SourceKind, file: SourceInfo | None) -> set[str]:
    """The options that mean nothing for a source of this kind, or for a file with these contents."""
    names = set()
    if not kind.is_live or kind.gives_images or kind.owns_ring:
        names.add("header")
    if kind.nature == "SIMULATED" or kind.gives_images:
        names.add("loop")
    if kind.gives_images or (file and file.shape):
        names |= {"sample_rate", "centre_frequency"}
    if file and file.format.components == 1:
        names.add("centre_frequency")
    if not kind.camera_options:
        names |= {"exposure", "gain"}
    if kind.nature == "SIMULATED" or kind.gives_images or (file and not file.shape):
        names.add("bit_depth")
    if file and file.record_frames:
        names |= {"record_size", "shape"}
    return names


class SourceDialog(OptionsDialog):
    def __init__(self, parent: QWidget, settings: Settings) -> None:
        self.kinds = QComboBox(placeholderText="Start from an example…")
        self.kinds.addItems([kind.title for kind in KINDS])
        self.kinds.setToolTip(tip("Fills in an example of that kind of source, for you to edit."))
        self.kinds.activated.connect(lambda at: self._start_from(KINDS[at]))
        above = row(
            (self.kinds, 1),
            button("Browse…", "Choose a file or a named pipe.", self._browse),
            button("Folder…", "Choose a folder of numbered images, to play as one stack.", self._browse_folder),
        )
        self.preview = FilePreview()
        self.hint = label(wraps=True)
        pages = {"Source": [*in_group("Source"), "on_overrun"]}
        super().__init__(parent, "Source", settings, pages, column(above, self.hint, self.preview, spacing=8))
        self.setMinimumWidth(680)
        self.preview.settled.connect(self._update_ok_button)
        self.preview.settled.connect(self._show_fitting_options)
        self._describe_source()
        FileDrops(self).samples.connect(self._show_file)

    def edit(self, name: str, text: str) -> None:
        super().edit(name, text)
        self._describe_source()

    def _describe_source(self) -> None:
        settings = self.settings
        self.preview.show_settings(settings)
        example = kind_named(settings.source).camera_options
        self.hint.setText(f"“Source options” takes the camera's own settings, as in {example}")
        self.hint.setVisible(bool(example))
        size = self.forms[0].fields["record_size"]
        if isinstance(size, TextField) and "record_size" not in self._problems:
            size.setEnabled(not (settings.shape or kind_named(settings.source).gives_images))
            size.show_text(settings.text("record_size") if size.isEnabled() else "One image")

    def _show_fitting_options(self) -> None:
        """An option that has a value stays, so that it can be cleared."""
        unfitting = _unfitting_options(kind_named(self.settings.source), self.preview.info)
        given = {*self.settings.differences(Settings()), *self._problems} - {"record_size"}
        self.forms[0].leave_out(unfitting - given)

    def _update_ok_button(self) -> None:
        if buttons := self.findChild(QDialogButtonBox):
            ok = buttons.button(QDialogButtonBox.StandardButton.Ok)
            ok.setText("OK" if self.preview.isHidden() else "Play")
            ok.setEnabled(not self.preview.is_refused)

    def _show_file(self, path: Path) -> None:
        self._show(str(path))

    def _start_from(self, kind: SourceKind) -> None:
        self._show(pick_file(self) if names_a_file(kind.example) else kind.example, kind.example_options)

    def _browse(self) -> None:
        self._show(pick_file(self))

    def _browse_folder(self) -> None:
        self._show(QFileDialog.getExistingDirectory(self, "Replay a folder of images"))

    def _show(self, source: str, options: str = "") -> None:
        if source:
            self.settings = with_source(self.settings, source).with_pairs(options)
            self.forms[0].show_settings(self.settings)
            self._describe_source()


def confirm_file(parent: QWidget, present: Settings, name: str | Path) -> Settings | None:
    """Preview a file, and return the settings to play it with, or None if the operator cancels."""
    dialog = SourceDialog(parent, with_source(present, str(name)))
    settings = dialog.settings if dialog.exec() else None
    dialog.deleteLater()
    return settings
