"""The dialog that asks what data to save, and where."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path

from PySide6.QtWidgets import QDialog, QDialogButtonBox, QFileDialog, QFormLayout, QGridLayout, QWidget

from qmon.gui.dialogs.output_field import FILTERS
from qmon.gui.parts import widgets
from qmon.gui.parts.labels import explanation, title, with_labels
from qmon.gui.parts.widgets import button, column, entry, label, row, switch
from qmon.model.arrays import ArrayInfo, shape_text
from qmon.model.errors import BadInput
from qmon.model.messages import Setup
from qmon.model.results.columns import INPUT, input_array, result_columns
from qmon.model.results.condition import ALL, LAST
from qmon.model.results.file_names import Format, files_of, format_of, is_about
from qmon.model.results.needs import Needs, describe_needs, needs_of
from qmon.model.results.saving import SaveOptions, StartSaving, save_request
from qmon.model.settings import OPTIONS
from qmon.model.units import format_bytes
from qmon.storage.old_series import old_series

_ABOUT = (
    "Acquisition continues without a gap. If the disk is too slow, qmon raises the alarm and lists the skipped records "
    "in the file."
)
_FILE_HELP = "The suffix chooses the format: .h5, .npy, .tif, .csv, .sigmf-meta, or .bin for raw bytes."
# For each field: what it shows when empty, its help if the option's own is about the run, and what empty means.
_FIELDS = {
    "records": ("no limit", "Stop saving after this many records.", None),
    "duration": ("no limit, or such as 10s", "Stop saving after this time.", None),
    "keep": ("all, or a formula such as max(input) > 500", "", ALL),
    "keep_before": ("none, or such as 2s or 5records", "", "0"),
    "keep_after": ("none, or such as 2s or 5records", "", "0"),
    "keep_memory": ("as needed", "", None),
    "split": ("one file, or such as 1h, 4GiB or 1000records", "", "0"),
}
_ARRAYS_ACROSS = 2


def timed_name(suffix: str = ".h5") -> str:
    return f"data-{datetime.now():%Y%m%d-%H%M%S}{suffix}"


def _describe(array: ArrayInfo) -> str:
    form = format_bytes(array.nbytes) if array.is_raw else f"{shape_text(array.shape)} {array.dtype}"
    return f"{'Raw input' if array.name == INPUT else array.name.replace('&', '&&')} ({form})"


class SaveDataDialog(QDialog):
    """`request` is what the operator chose. The files of a remote station cannot be checked from here."""

    def __init__(
        self, parent: QWidget, setup: Setup, records_per_s: float | None, last: StartSaving | None, remote: bool
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Save data")
        self.request: StartSaving | None = None
        self._setup = setup
        self._records_per_s = records_per_s
        self._remote = remote
        self._arrays_were_chosen = False
        folder = Path() if remote else Path.cwd()
        name = Path(last.file).parent / timed_name(Path(last.file).suffix) if last else folder / timed_name()
        self.file = entry(str(name), _FILE_HELP)
        options = (last.options if last else SaveOptions()).with_defaults(setup.settings)
        self._add_arrays(options)
        self._add_fields(options)
        self.needs = label(faint=True, wraps=True)
        self.problem = label(bold=True, wraps=True)
        self.start = button("Start saving", "Save the records from now on.", self._choose)
        self.snapshot = button("Save one snapshot", "Save only the next record.", lambda: self._choose(snapshot=True))
        self.last = button(
            "Save the last record",
            "Save only the last record before the run ends, a limit is reached or you stop saving, "
            "as for a finished average.",
            lambda: self._choose(keep=LAST),
        )
        self._lay_out()
        for field in (self.file, *self.fields.values()):
            field.textChanged.connect(self._review)
        self.start.setDefault(True)
        self._review()
        self._select_name()

    def _add_arrays(self, options: SaveOptions) -> None:
        arrays = [*(one.array for one in result_columns(self._setup)), input_array(self._setup)]
        self.arrays = {one.name: switch(_describe(one), OPTIONS["arrays"].help, self._tick) for one in arrays}
        self.arrays[INPUT].setEnabled(not self._setup.source.peer)
        if options.arrays and set(names := options.arrays.split(",")) <= self.arrays.keys():
            self._arrays_were_chosen = True
            for name in names:
                self.arrays[name].setChecked(True)

    def _add_fields(self, options: SaveOptions) -> None:
        self.fields = {}
        for name, (hint, own_help, empty) in _FIELDS.items():
            value = getattr(options, name)
            text = "" if value in (None, empty, LAST) else OPTIONS[name].kind.show(value)
            self.fields[name] = entry(text, own_help or explanation(OPTIONS[name]), hint)

    def _lay_out(self) -> None:
        browse = button("Browse…", "Choose the file.", self._browse)
        browse.setEnabled(not self._remote)
        arrays = QGridLayout()
        for at, box in enumerate(self.arrays.values()):
            arrays.addWidget(box, *divmod(at, _ARRAYS_ACROSS))
        form = QFormLayout(verticalSpacing=4)
        form.addRow("File on the station's computer" if self._remote else "File", row((self.file, 1), browse))
        form.addRow(title(OPTIONS["arrays"]), arrays)
        for name, field in self.fields.items():
            form.addRow(title(OPTIONS[name]), field)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        buttons.rejected.connect(self.reject)
        for one in (self.start, self.snapshot, self.last):
            buttons.addButton(one, QDialogButtonBox.ButtonRole.ActionRole)
        for text in (self.needs, self.problem):  # so that the dialog keeps its size as they change
            text.setMinimumHeight(3 * text.fontMetrics().lineSpacing())
        parts = (label(_ABOUT, wraps=True), form, self.needs, self.problem, None, buttons)
        self.setLayout(column(*parts, margin=10, spacing=8))
        self.setMinimumWidth(640)

    def _select_name(self) -> None:
        """Select the file's name, so that typing replaces the name and keeps the folder."""
        text = self.file.text()
        self.file.setSelection(len(text), -len(Path(text).name))
        self.file.setFocus()

    def _tick(self) -> None:
        self._arrays_were_chosen = True
        self._review()

    def _browse(self) -> None:
        asks_later = QFileDialog.Option.DontConfirmOverwrite
        filters = ";;".join(FILTERS)
        name, chosen = QFileDialog.getSaveFileName(self, "Save data", self.file.text(), filters, options=asks_later)
        if name:
            self.file.setText(name if Path(name).suffix else name + FILTERS.get(chosen, ""))

    def _typed(self, snapshot: bool = False, keep: str | None = None) -> StartSaving:
        """Raises BadInput. A name with no known suffix gets .h5, since raw bytes are rarely meant."""
        if not (name := self.file.text().strip()):
            raise BadInput("Enter a file name.")
        if format_of(name) is Format.RAW and Path(name).suffix.lower() not in (".bin", ".raw", ".dat"):
            name += ".h5"
        texts = {key: field.text().strip() or _FIELDS[key][2] for key, field in self.fields.items()}
        if keep:
            texts |= {"keep": keep, "keep_before": "0", "keep_after": "0"}
        if self._arrays_were_chosen:
            texts["arrays"] = ",".join(name for name, box in self.arrays.items() if box.isChecked())
            if not texts["arrays"]:
                raise BadInput("Tick at least one array.")
        given = {key: text for key, text in texts.items() if text}
        return save_request(name, given, not self._remote, snapshot)

    def _needs(self, request: StartSaving) -> Needs:
        return needs_of(request, self._setup, self._records_per_s)

    def _review(self) -> None:
        try:
            request = self._typed()
            needs = self._needs(request)
        except BadInput as error:
            self.needs.clear()
            self.problem.setText(with_labels(str(error)))
            return
        if not self._arrays_were_chosen:  # show the format's own choice
            for name, box in self.arrays.items():
                box.setChecked(any(one.array.name == name for one in needs.columns))
        self.needs.setText(describe_needs(needs, None if self._remote else Path(request.file).parent))
        self.problem.clear()

    def _taken(self, request: StartSaving, needs: Needs) -> list[str]:
        path = Path(request.file)
        try:
            if not path.parent.is_dir():
                raise BadInput(f"The folder {path.parent} does not exist. Create it, or choose another folder.")
            members = [path, *old_series(path, needs.is_split)]
            paths = [one for member in members for one in files_of(member, needs.with_sigmf)]
            return [str(one) for one in paths if one.exists() and not is_about(one)]
        except OSError as error:
            raise BadInput(f"That name cannot be used: {error}") from None

    def _choose(self, snapshot: bool = False, keep: str | None = None) -> None:
        try:
            request = self._typed(snapshot, keep)
            needs = self._needs(request)
            taken = [] if self._remote else self._taken(request, needs)
        except BadInput as error:
            self.problem.setText(with_labels(str(error)))
            return
        names = " and ".join(taken) if len(taken) <= 3 else f"{taken[0]} and {len(taken) - 1:,} more files"
        if not taken or widgets.ask(self, f"Saving would replace {names}.", "Replace"):
            self.request = replace(request, force=bool(taken))
            self.accept()
