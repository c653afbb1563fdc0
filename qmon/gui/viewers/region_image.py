"""The viewer for the image on which regions lie."""

from PySide6.QtCore import QRectF
from PySide6.QtGui import QResizeEvent

from qmon.analysis.history.signal import Snapshot
from qmon.analysis.history.subjects import Subject
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import tool
from qmon.gui.viewers.image import ImageViewer
from qmon.gui.viewers.regions import RegionEditor, SumsPlot
from qmon.model.measures import Box
from qmon.model.messages import Setup
from qmon.model.settings import Settings

_SUMS_PX = 130
_SUMS_SHARE = 0.27  # of a tall panel
_SUMS_INTERVAL_NS = 200_000_000
_HELP = (
    "Add a region, whose sum the device computes for every record. Or drag on the image, with Shift if it is zoomed. "
    "Drag a region to move it, and a corner to resize it. Double-click renames it, and a right click removes it."
)


class RegionImageViewer(ImageViewer):
    def __init__(self, subject: Subject, region_ranks: dict[str, int]) -> None:
        super().__init__(subject)
        self.regions = RegionEditor(self, self.plot, region_ranks)
        self.regions.edited.connect(lambda text: self.edited.emit("region", text))
        self.regions.refused.connect(self.refused)
        self.add_region = tool("Add region", _HELP, self._add_in_middle)
        self.add_main_control(self.add_region)
        self.sums = SumsPlot(self.font())
        self.canvas.addItem(self.sums, 3, 0)
        self._summed_ns = 0
        self._size_sums()
        self.plot.vb.sketched.connect(self.regions.sketch)
        self.transposes.toggled.connect(lambda: self._show_regions(self.regions.boxes))

    def _add_in_middle(self) -> None:
        rows, columns = self.regions.shape
        view = self.plot.vb.viewRect() & self.regions.rect_of(Box(0, 0, rows, columns))
        rect = QRectF(view.topLeft(), view.size() / 4)
        rect.moveCenter(view.center())
        self.regions.add(rect)

    def set_theme(self, theme: Theme) -> None:
        super().set_theme(theme)
        self.sums.set_theme(theme)
        self._show_regions(self.regions.boxes)

    def set_editable(self, editable: bool) -> None:
        self.regions.is_editable = editable
        self.add_region.setEnabled(editable)
        self.plot.vb.may_sketch = editable
        self._show_regions(self.regions.boxes)

    def show_settings(self, settings: Settings, setup: Setup) -> None:
        self._show_regions({name: Box.parse(text) for name, text in settings.region})

    def _show_regions(self, boxes: dict[str, Box]) -> None:
        rows, columns = self.subject.scales
        had_none = not self.regions.boxes
        self.regions.shape = (rows.size, columns.size)
        self.regions.is_transposed = self.transposes.isChecked()
        self.regions.show_boxes(boxes, self.theme)
        if boxes and had_none and self.shows_histogram.isChecked():  # the sums take its place
            self.shows_histogram.click()
        self._size_sums()
        self._show_sums(self.snapshot)

    def _size_sums(self) -> None:
        is_shown = bool(self.regions.boxes)
        self.sums.setVisible(is_shown)
        self.sums.setFixedHeight(max(_SUMS_PX, _SUMS_SHARE * self.height()) * is_shown)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._size_sums()

    def show_snapshot(self, snapshot: Snapshot, frozen: bool, at_once: bool) -> None:
        super().show_snapshot(snapshot, frozen, at_once)
        now_ns = (snapshot.previews[-1].time_ns or 0) if snapshot.previews else 0
        if self.regions.boxes and (at_once or abs(now_ns - self._summed_ns) >= _SUMS_INTERVAL_NS):
            self._summed_ns = now_ns
            self._show_sums(snapshot)

    def _show_sums(self, snapshot: Snapshot) -> None:
        trends = {one.info.name: snapshot.trends.get(one.result, ()) for one in snapshot.subjects if one.info.is_extra}
        self.sums.show_sums(trends, self.regions.colours)
