"""The viewer for results of one or a few numbers, plotted against time."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtWidgets import QWidget

from qmon.analysis.history.lines import trend_coverage
from qmon.analysis.history.subjects import Scale, Subject
from qmon.gui.parts.theme import Theme, colour
from qmon.gui.parts.widgets import switch
from qmon.gui.viewers.axes import value_text
from qmon.gui.viewers.base import Viewer
from qmon.gui.viewers.threshold import Threshold
from qmon.model.results.tiles import Array

_COLOURED = 8  # with more planes than this, one is shown at a time


class ScalarViewer(Viewer):
    """A point is the mean of the records since the one before, and a faint band spans their lowest and highest."""

    always_reads = True
    interval_s = 0.2

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, "Range", zooms=(True, False))
        self.times_s: Array = np.empty(0)
        self.means: Array = np.empty((0, subject.planes))
        self._follows = True
        self.bands = [pg.PlotCurveItem(connect="pairs") for _ in range(_COLOURED)]
        self.curves = [pg.PlotCurveItem(connect="finite") for _ in range(_COLOURED)]
        self.legend = pg.LegendItem(offset=(4, 1), colCount=4)
        self.legend.setParentItem(self.plot.vb)
        self._listed: list[int] = []
        for item in (*self.bands, *self.curves):
            self.plot.addItem(item)
        self.plot.show_range(1, 0, 1)
        self.plot.across.set_scale(Scale("Time since the start (s)"))
        self.shows_all = switch("All", f"Show every {subject.plane_name} at once.", self.redraw)
        self.shows_all.setChecked(subject.planes <= _COLOURED)
        self.threshold = Threshold(self.plot, self.redraw, lambda: self.keep_wanted.emit(self.formula()))
        self.own(self.shows_all, *self.threshold.controls)
        controls: list[QWidget] = [self.shows_all] if 1 < subject.planes <= _COLOURED else []
        if subject.origin == "device" and not subject.info.dtype.startswith("complex"):
            controls += self.threshold.controls
        self.add_controls(controls)
        self.plot.vb.sigRangeChangedManually.connect(self._zoomed)

    def set_theme(self, theme: Theme) -> None:
        super().set_theme(theme)
        stages = theme.stages
        colours = [*(stages[kind][0] for kind in ("upload", "kernel", "download")), *stages["kernel"][1:]]
        colours += [*stages["upload"][1:], *stages["download"][1:]]
        for band, curve, name in zip(self.bands, self.curves, colours, strict=False):
            band.setPen(colour(name, 0.3))
            curve.setPen(name)
        self.threshold.set_theme(theme)
        self.legend.setLabelTextColor(theme.text)
        self._listed = []
        self.redraw()

    def set_editable(self, editable: bool) -> None:
        self.threshold.save.setEnabled(editable)

    def formula(self) -> str:
        return self.threshold.formula(self.subject, self.plane.value())

    def _zoomed(self) -> None:
        self._follows = False
        self.redraw()

    def show_all(self) -> None:
        self._follows = True
        self.redraw()

    @property
    def _planes(self) -> list[int]:
        count = self.subject.planes
        return list(range(count)) if self.shows_all.isChecked() and count <= _COLOURED else [self.plane.value()]

    def draw(self) -> None:
        if not (points := self.snapshot.trends.get(self.subject.result, ())):
            return
        subject, planes = self.subject, self._planes
        self.plane.setEnabled(len(planes) == 1 or self.threshold.is_on.isChecked())
        self.times_s = np.array([time_ns for time_ns, _ in points]) / 1e9
        self.means, lows, highs = (
            subject.displayed(np.array([getattr(one, name) for _, one in points], float))
            for name in ("means", "lows", "highs")
        )
        if self._follows:
            self.plot.show_range(0, self.times_s[0], max(self.times_s[-1], self.times_s[0] + 1))
        start_s, end_s = self.plot.vb.viewRange()[0]
        seen = np.stack([lows, highs])[:, (self.times_s >= start_s) & (self.times_s <= end_s)][..., planes]
        if len(finite := seen[np.isfinite(seen)]):
            least, most = float(finite.min()), float(finite.max())
            self.levels.follow((least - (most - least) / 20, most + (most - least) / 6), (least, most))
        low, high = self.levels.range
        self.plot.up.set_scale(
            Scale(subject.info.name + f" ({subject.unit})" * bool(subject.unit), "", low, high - low)
        )
        for at, (band, curve) in enumerate(zip(self.bands, self.curves, strict=True)):
            band.setVisible(at < len(planes))
            curve.setVisible(at < len(planes))
            if at < len(planes):
                ends = np.column_stack([lows[:, planes[at]], highs[:, planes[at]]]).ravel()
                band.setData(
                    np.repeat(self.times_s, 2), np.nan_to_num(np.clip((ends - low) / (high - low), -1, 2), nan=-1)
                )
                curve.setData(self.times_s, np.clip((self.means[:, planes[at]] - low) / (high - low), -1, 2))
        plane = self.plane.value()
        self.threshold.draw(self.times_s, lows[:, plane], highs[:, plane], (low, high))
        self._list(planes)

    def _list(self, planes: list[int]) -> None:
        if planes != self._listed:
            self._listed = planes
            self.legend.clear()
            for curve, plane in zip(self.curves, planes if len(planes) > 1 else (), strict=False):
                self.legend.addItem(curve, str(plane))

    def read(self) -> str:
        """The values under the pointer, or else the latest ones."""
        if not len(self.times_s):
            return ""
        point = self.pointed(self.plot)
        at = -1 if point is None else int(np.abs(self.times_s - point.x()).argmin())
        values = ", ".join(value_text(float(self.means[at, plane]), "") for plane in self._planes)
        return f"At {self.times_s[at]:,.2f} s: {values} {self.subject.unit}"

    def describe(self) -> list[str]:
        if not (points := self.snapshot.trends.get(self.subject.result, ())):
            return ["No result yet"]
        latest = self.snapshot.previews[-1]
        each = points[-1][1].records
        if self.threshold.is_on.isChecked():
            kept = f"{int(self.threshold.kept.sum()):,} of {len(points):,}"
            is_exact = all(one.records == 1 for _, one in points)
            what = f"{kept} records" if is_exact else f"records at {kept} plotted points"
            return [f"{self.formula()} keeps {what}", trend_coverage(points, latest)]
        return [
            f"Up to record {latest.record:,}",
            trend_coverage(points, latest),
            f"points: mean of {each:,} records · bars: their range" if each > 1 else "",
        ]
