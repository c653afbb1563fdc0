"""The actions of the File menu: settings, recordings, pictures and CSV or trace exports."""

import copy
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QApplication, QFileDialog, QInputDialog, QWidget

from qmon.analysis.caption import note_lines
from qmon.client.views.opening import open_trace
from qmon.client.views.static import StaticView
from qmon.gui.background import Background
from qmon.gui.captures import Captures, Values, with_tables_saved
from qmon.gui.controller import Controller
from qmon.gui.dialogs.export import COPY, SAVE, ExportDialog
from qmon.gui.dialogs.file_drops import FileDrops
from qmon.gui.dialogs.save import name_to_save
from qmon.gui.dialogs.source import confirm_file
from qmon.gui.export import Picture
from qmon.gui.parts.widgets import ask
from qmon.gui.pictures import WindowPictures
from qmon.gui.viewers.export import plot_picture
from qmon.gui.viewers.values import save_values, value_formats
from qmon.model import diagnostic_log
from qmon.model.errors import QmonError
from qmon.station.permissions import code_in
from qmon.storage.files import replacing
from qmon.storage.settings_file import load_settings, save_settings

if TYPE_CHECKING:
    from qmon.gui.viewers.base import Viewer

_TRACES = "Recordings and traces (*.qmon *.json *.json.gz);;All files (*)"
_PICTURES = {"PNG": "png", "SVG": "svg", "PDF": "pdf"}


class FileActions(QObject):
    pair_chosen = Signal(Path, Path)

    def __init__(self, window: QWidget, controller: Controller, pictures: WindowPictures, captures: Captures) -> None:
        super().__init__(window)
        self._window = window
        self._controller = controller
        self._pictures = pictures
        self._captures = captures
        self._monitor = pictures.monitor
        self.note = ""
        self.with_trends = True  # in pictures of the timeline
        self.background = Background(self)
        self.background.failed.connect(self._controller.failed)
        self.background.succeeded.connect(lambda path: self._controller.noticed.emit(f"Saved {path}."))
        drops = FileDrops(window)
        drops.samples.connect(self.play)
        drops.trace.connect(lambda path: self.guarded(lambda: self._open(path)))
        drops.settings.connect(lambda path: self.guarded(lambda: self._load(path)))
        drops.refused.connect(self._controller.failed)

    def play(self, path: Path) -> None:
        if settings := confirm_file(self._window, self._controller.settings, path):
            self._controller.restart(settings, "A change of source")

    def guarded(self, act: Callable[[], object]) -> None:
        try:
            act()
        except QmonError as error:
            self._controller.failed.emit(str(error))

    def load_settings(self) -> None:
        if name := QFileDialog.getOpenFileName(self._window, "Load settings", "", "Settings (*.toml);;All files (*)")[
            0
        ]:
            self.guarded(lambda: self._load(Path(name)))

    def _load(self, path: Path) -> None:
        settings = load_settings(path)
        code = "\n\n".join(code_in(settings).values())
        if not code or ask(self._window, f"{path.name} would run this on your computer:\n\n{code}", "Run it"):
            self._controller.apply(settings)
            self._controller.noticed.emit(f"Loaded {path}.")

    def save_settings(self) -> None:
        if path := name_to_save(self._window, "Save settings", "qmon", {"Settings": "toml"}):
            self.save_settings_as(path)

    def save_settings_as(self, path: Path) -> None:
        """Captured tables are written beside the file, which then names them."""
        settings = self._controller.settings

        def save(captured: Values) -> None:
            save_settings(with_tables_saved(settings, captured, path), path)
            beside = f", and beside it the captured {' and '.join(captured)}" if captured else ""
            self._controller.noticed.emit(f"Saved {path}{beside}.")

        self._captures.fetch([] if self._controller.path else self._controller.captured_tables, save)

    def save_log(self) -> None:
        if path := name_to_save(self._window, "Save the diagnostic log", "qmon-log", {"Text": "txt"}):
            with replacing(path) as scratch:
                scratch.write_text(diagnostic_log.report(), encoding="utf-8")
            self._controller.noticed.emit(f"Saved {path}. It names files and devices, so read it before you share it.")

    def open(self) -> None:
        if name := QFileDialog.getOpenFileName(self._window, "Open a recording or a trace", "", _TRACES)[0]:
            self.guarded(lambda: self._open(Path(name)))

    def _open(self, path: Path) -> None:
        session = self._controller.session
        self._controller.watch(open_trace(path, waits=False), path)
        if session:
            self._controller.noticed.emit(f"{session.address} is still running.")

    def use_cycle(self, kernel: str) -> None:
        """Opens the trace again, as far as it goes, with each launch of this kernel as one record."""
        if path := self._controller.path:
            observed = self._controller.watched.history.observed
            stated = observed.program.acquisition if observed else None
            self.guarded(lambda: self._controller.watch(open_trace(path, stated, cycle=kernel), path))

    def open_two(self) -> None:
        first = QFileDialog.getOpenFileName(self._window, "Open the first file (left)", "", _TRACES)[0]
        if (
            second := first
            and QFileDialog.getOpenFileName(
                self._window, "Open the second file (right)", str(Path(first).parent), _TRACES
            )[0]
        ):
            self.pair_chosen.emit(Path(first), Path(second))

    def toggle_recording(self) -> None:
        controller = self._controller
        if controller.state and controller.state.recording:
            controller.record(None)
        elif controller.remote:  # a file dialog cannot browse the other computer
            name, agreed = QInputDialog.getText(
                self._window, "Record the timeline to a file", "A new file on the station's computer:"
            )
            if agreed and name.strip():
                controller.record(name.strip(), replaces=False)
        elif path := name_to_save(self._window, "Record the timeline to a file", "", {"Recording": "qmon"}):
            controller.record(str(path), replaces=True)
        self._controller.changed.emit()

    def _with_note(self, picture: Picture) -> Picture:
        return replace(picture, caption=[*picture.caption, *note_lines(self.note)])

    def picture(self, whole_window: bool) -> Picture:
        if whole_window:
            return self._with_note(self._pictures.of_window())
        return self._with_note(self._pictures.of_timeline(self.with_trends))

    def copy(self, whole_window: bool) -> None:
        self._copy(self.picture(whole_window))

    def _copy(self, picture: Picture) -> None:
        QApplication.clipboard().setImage(picture.image())
        self._controller.noticed.emit("The picture is on the clipboard.")

    def export_picture(self) -> None:
        """The pictures are taken before the dialogs open, so that every part shows what the operator saw."""
        pictures = self._pictures
        of_timeline = {with_trends: pictures.of_timeline(with_trends) for with_trends in (False, True)}
        of_window = pictures.of_window().still()
        dialog = ExportDialog(self._window, self.note, pictures.shows_monitor)
        dialog.trends.setChecked(self.with_trends)
        dialog.trends.setVisible(pictures.has_trends)
        choice = dialog.exec()
        self.note = dialog.note.text()
        self.with_trends = dialog.trends.isChecked()
        picture = self._with_note(of_window if dialog.window_.isChecked() else of_timeline[self.with_trends])
        dialog.deleteLater()
        if choice == COPY:
            self._copy(picture)
        elif choice == SAVE and (path := name_to_save(self._window, "Export a picture", "", _PICTURES)):
            self.guarded(lambda: self._write(picture, path))

    def save_picture(self, path: Path, whole_window: bool) -> None:
        self._write(self.picture(whole_window), path)

    def copy_plot(self, viewer: "Viewer") -> None:
        QApplication.clipboard().setImage(plot_picture(viewer, self._controller.watched.history, self.note).image())
        self._controller.noticed.emit("The plot is on the clipboard.")

    def save_plot(self, viewer: "Viewer") -> None:
        data = self._monitor.data
        with data.held():
            path = name_to_save(self._window, "Export the plot", "", _PICTURES | value_formats(viewer.subject))
            if path and viewer in data.viewers:
                self.guarded(lambda: self._write_plot(viewer, path))

    def _write_plot(self, viewer: "Viewer", path: Path) -> None:
        if path.suffix.lower()[1:] in value_formats(viewer.subject).values():
            save_values(viewer.subject, viewer.snapshot, viewer.plane.value(), path)
            self._controller.noticed.emit(f"Saved {path}, with record {viewer.snapshot.latest.record:,}.")
        else:
            self._write(plot_picture(viewer, self._controller.watched.history, self.note), path)

    def _write(self, picture: Picture, path: Path) -> None:
        if path.suffix.lower() == ".png" and not self.background.busy:  # compressing it would pause the window
            image = picture.image()
            self.background.start(lambda job: picture.save(path, image) or path)  # type: ignore[func-returns-value]
        else:
            picture.save(path)
            self._controller.noticed.emit(f"Saved {path}.")

    def export_rows(self, whole_run: bool) -> None:
        from qmon.client.export.rows import export_rows

        view, source = self._monitor.panel.view, self._controller.path
        window_ns = None if whole_run else (view.start_ns, view.end_ns)
        if self.background.busy:
            self._controller.failed.emit("The previous export is still being written. Try again when it has finished.")
        elif path := name_to_save(self._window, "Export the commands", "", {"CSV": "csv", "Chrome trace": "json"}):
            snapshot = None if source else StaticView(copy.deepcopy(self._controller.watched.history))

            def work(job: object) -> Path:
                with closing(snapshot or open_trace(source or path)) as watched:
                    export_rows(watched, path, window_ns)
                return path

            self._controller.noticed.emit(f"Writing {path}…")
            self.background.start(work)
