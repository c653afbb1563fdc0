"""The data panels: one for each result, the input and its FFT."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Qt, QTimer, Signal
from PySide6.QtWidgets import QWidget

from qmon.analysis.history.history import History
from qmon.analysis.history.signal import Signal as SignalHistory
from qmon.analysis.history.signal import Snapshot
from qmon.analysis.history.subjects import Subject
from qmon.gui.docks import BAND, DATA, Dock, DockArea
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import label
from qmon.model.messages import Setup
from qmon.model.results.preview import MAX_CROPS, Viewport
from qmon.model.settings import Settings

if TYPE_CHECKING:
    from qmon.gui.viewers.base import Viewer

_REQUEST_MS = 30


def _viewer_for(subject: Subject, region_ranks: dict[str, int]) -> "Viewer":
    """The viewers are imported on first use, to keep startup fast."""
    from qmon.gui.viewers.band import BandViewer
    from qmon.gui.viewers.image import ImageViewer
    from qmon.gui.viewers.lines import LineViewer
    from qmon.gui.viewers.region_image import RegionImageViewer
    from qmon.gui.viewers.scalars import ScalarViewer

    if (subject.role, subject.kind) == ("band", "lines"):
        return BandViewer(subject)
    if (subject.role, subject.kind) == ("regions", "image"):
        return RegionImageViewer(subject, region_ranks)
    kinds: dict[str, Callable[[Subject], Viewer]] = {"image": ImageViewer, "lines": LineViewer, "scalars": ScalarViewer}
    return kinds[subject.kind](subject)


def _family(subject: Subject) -> tuple[object, ...]:
    """A viewer and its display options are reused while these properties stay the same."""
    info = subject.info
    drawn_as = (subject.origin, subject.kind, subject.role, subject.planes, bool(subject.fft_size))
    return info.name, info.dtype, info.unit, *drawn_as


def _title(subject: Subject) -> str:
    name = subject.info.name
    if subject.role == "band":
        return "Whole band"
    if subject.info.is_extra:  # the operator chose its spelling
        return name
    if subject.role == "tuned" and subject.is_spectrum:
        return f"Tuned {name}"
    return name[:1].upper() + name[1:]


class DataPanels(QObject):
    """Creates a viewer for each subject of a run, passes it snapshots, and requests the crops that it needs."""

    viewport_changed = Signal(object)
    edited = Signal(str, str)
    tuned = Signal(str)
    refused = Signal(str)
    keep_wanted = Signal(str)
    saved = Signal(object)  # a viewer whose picture is wanted
    copied = Signal(object)

    def __init__(self, area: DockArea, theme: Theme) -> None:
        super().__init__(area)
        self.viewers: list[Viewer] = []
        self._places: dict[Dock, Viewer] = {}
        self._shown_settings: tuple[Settings, Setup] | None = None
        self._region_ranks: dict[str, int] = {}  # kept here, so that the regions' colours outlast a viewer
        self.viewport = Viewport()
        self._area, self._theme = area, theme
        self._docks: list[Dock] = []
        self._signal: SignalHistory | None = None
        self._version = -1
        self._is_held = False
        self._editable = True
        self._snapshot, self._frozen = Snapshot(), False
        self._request_timer = QTimer(self, singleShot=True, interval=_REQUEST_MS)
        self._request_timer.timeout.connect(self._request_crops)
        self._band_dock = self._add_dock(BAND)
        area.set_available(BAND, False)
        self._show_nothing("The results are drawn here once a run has started.")

    def _add_dock(self, name: str) -> Dock:
        dock = self._area.add_panel(name)
        dock.shown.connect(self._show)
        dock.shown.connect(self._request_soon)
        return dock

    def _dock(self, at: int) -> Dock:
        while len(self._docks) <= at:
            self._docks.append(self._add_dock(f"{DATA} {len(self._docks) + 1}" if self._docks else DATA))
        return self._docks[at]

    def _fill(self, dock: Dock, title: str, widget: QWidget) -> None:
        if (old := dock.widget()) is not None:
            old.hide()
            old.deleteLater()
        dock.setWidget(widget)
        dock.setWindowTitle(title.replace("&", "&&"))
        widget.show()

    def _show_nothing(self, why: str) -> None:
        words = label(why, faint=True, wraps=True)
        words.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._fill(self._dock(0), "Data", words)

    def set_theme(self, theme: Theme) -> None:
        self._theme = theme
        for viewer in self.viewers:
            viewer.set_theme(theme)

    def set_editable(self, editable: bool) -> None:
        self._editable = editable
        for viewer in self.viewers:
            viewer.set_editable(editable)

    def show_settings(self, settings: Settings, setup: Setup) -> None:
        self._shown_settings = (settings, setup)
        for viewer in self.viewers:
            viewer.show_settings(settings, setup)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Pause the plots while a dialog is open, so that a picture is what the operator saw."""
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False

    def refresh(self, history: History, frozen: bool, at_once: bool = False) -> None:
        if self._is_held:
            return
        signal = history.signal
        if is_other := signal is not self._signal:
            self._signal, self._snapshot = signal, Snapshot()
        if is_other or signal.version != self._version or frozen != self._frozen:
            self._version, snapshot = signal.version, signal.snapshot()
            if frozen and self._snapshot.previews:
                snapshot = replace(self._snapshot, repeats=snapshot.repeats)
            needs_arranging = is_other or snapshot.subjects != self._snapshot.subjects
            self._snapshot = snapshot  # first, since arranging shows panels, which draw it
            if needs_arranging:
                self._arrange(snapshot.subjects, history, is_other)
        if frozen != self._frozen:
            self._frozen = frozen
            self._request_soon()
        self._show(at_once)

    def _arrange(self, subjects: tuple[Subject, ...], history: History, is_other_run: bool) -> None:
        if not subjects and history.setup is None and history.observed is None and self.viewers:
            for viewer in self.viewers:  # a run is starting, most likely of the same workload
                viewer.show_snapshot(Snapshot(), False, True)
            return
        tabs = [subject for subject in subjects if subject.role != "band"]
        places = {self._dock(at): subject for at, subject in enumerate(tabs)}
        if band := next((subject for subject in subjects if subject.role == "band"), None):
            places[self._band_dock] = band
        self._places = {dock: self._viewer_in(dock, subject, is_other_run) for dock, subject in places.items()}
        self.viewers = list(self._places.values())
        if not subjects and history.setup:
            self._show_nothing("There is nothing to draw: the input is not on the host, and no result has a type.")
        for dock in (*self._docks, self._band_dock):
            explains_nothing = dock is self._docks[0] and not history.observed
            self._area.set_available(dock.objectName(), dock in places or explains_nothing)
        if self._shown_settings:
            self.show_settings(*self._shown_settings)
        self._request_soon()

    def _viewer_in(self, dock: Dock, subject: Subject, is_other_run: bool) -> "Viewer":
        viewer = self._places.get(dock)
        if viewer is None or _family(viewer.subject) != _family(subject):
            viewer = self._make(subject)
            self._fill(dock, _title(subject), viewer)
        elif is_other_run or subject != viewer.subject:
            viewer.set_subject(subject)
        return viewer

    def _make(self, subject: Subject) -> "Viewer":
        viewer = _viewer_for(subject, self._region_ranks)
        viewer.set_theme(self._theme)
        viewer.set_editable(self._editable)
        viewer.crop_changed.connect(self._request_soon)
        viewer.edited.connect(self.edited)
        viewer.tuned.connect(self.tuned)
        viewer.refused.connect(self.refused)
        viewer.keep_wanted.connect(self.keep_wanted)
        viewer.saved.connect(lambda: self.saved.emit(viewer))
        viewer.copied.connect(lambda: self.copied.emit(viewer))
        return viewer

    def _on_screen(self) -> list["Viewer"]:
        return [viewer for dock, viewer in self._places.items() if dock.is_on_screen]

    def _show(self, at_once: bool = True) -> None:
        for viewer in self._on_screen():
            viewer.show_snapshot(self._snapshot.of(viewer.subject), self._frozen, at_once)

    def _request_soon(self) -> None:
        if not self._request_timer.isActive():
            self._request_timer.start()

    def _request_crops(self) -> None:
        crops = (crop for viewer in self._on_screen() for crop in viewer.crops())
        if (viewport := Viewport(tuple(crops)[:MAX_CROPS])) != self.viewport:
            self.viewport = viewport
            self.viewport_changed.emit(viewport)
