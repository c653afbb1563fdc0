"""The viewer for results with two axes."""

import time
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QRectF
from PySide6.QtWidgets import QComboBox

from qmon.analysis.history.clipping import ClipFinder
from qmon.analysis.history.signal import Snapshot
from qmon.analysis.history.subjects import Scale, Subject
from qmon.gui.parts.fields import guard_wheel
from qmon.gui.parts.theme import Theme, colour
from qmon.gui.parts.widgets import holding, label, row, switch, tip
from qmon.gui.viewers.axes import Plot, position_text, value_text
from qmon.gui.viewers.base import Viewer, nonfinite_words
from qmon.gui.viewers.levels import (
    SATURATED,
    ColourBar,
    Range,
    colour_indices,
    colour_map_box,
    number_field,
    number_in,
    palette,
    show_indices,
)
from qmon.model.results.tiles import Array, Crop, Tile, cut_image
from qmon.model.units import counted

T = TypeVar("T")

_PROFILES = ("No profile", "Row profile", "Column profile")
_CLIPPED_PERCENT = 0.1  # at each end, by the automatic levels
_STATISTICS_S = 0.2
_STATISTICS_PIXELS = (192, 192)
_BINS = 100
_STRIP_PX = 110
_MAX_ASPECT = 8  # a longer image is stretched to fill the plot


class ImageViewer(Viewer):
    interval_s = 0.0

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, "Levels", zooms=(True, True))
        self.tile: Tile | None = None  # what is drawn on top
        self.profiled = [scale.size // 2 for scale in subject.scales]  # the row and the column
        self.saturation = subject.saturation()
        self._clipping: ClipFinder | None = ClipFinder()  # until the operator types a level
        self._values: Array = np.empty((0, 0))  # of the tile, as displayed
        self._statistics_s = 0.0
        self._nonfinite = ""
        self._across, self._down = 1, 0  # the result's axes, as they lie on the screen
        self._make_plots()
        self.colour_map = colour_map_box("grey")
        self.shows_histogram = switch(
            "Histogram", "A histogram of pixel values, on a log scale. Drag its lines to set the levels.", self._arrange
        )
        self.shows_histogram.setChecked(True)
        self.transposes = switch(
            "Transpose", "Swap rows and columns in the display. Saved results do not change.", self._transpose
        )
        self.profile_choice = QComboBox()
        self.profile_choice.addItems(_PROFILES)
        self.profile_choice.setToolTip(tip("The values along one row or column. Click the image to choose it."))
        guard_wheel(self.profile_choice)
        self.saturation_field = number_field(
            "Mark pixels at or above this value in red. Leave it empty to mark none.", "none"
        )
        self._show_saturation()
        marks = holding(row(label("Saturated at"), self.saturation_field, spacing=4))
        self.add_controls([self.profile_choice], [self.colour_map, self.shows_histogram, self.transposes, marks])
        self.colour_map.currentIndexChanged.connect(self.redraw)
        self.profile_choice.currentIndexChanged.connect(self._arrange)
        self.saturation_field.edited.connect(self._set_saturation)
        self.plot.vb.clicked.connect(self._choose_profile)
        self.plot.vb.sigRangeChangedManually.connect(self._zoomed)
        self.plot.vb.sigResized.connect(self._resized)
        self.level_band.sigRegionChangeFinished.connect(self._dragged_band)
        self._arrange()
        self.transposes.setChecked(subject.scales[1].name == "depth")
        self._transpose()

    def _make_plots(self) -> None:
        self.backdrop, self.image = pg.ImageItem(axisOrder="row-major"), pg.ImageItem(axisOrder="row-major")
        self.profile_line = pg.InfiniteLine()
        for item in (self.backdrop, self.image, self.profile_line):
            self.plot.addItem(item)
        self.plot.vb.invertY()
        self.bar = ColourBar(self.font())
        self.canvas.addItem(self.bar, 0, 1)
        self.histogram_plot, self.profile_plot = Plot(self.font()), Plot(self.font())
        self.histogram = pg.PlotCurveItem([0, 1], [0], stepMode="center", fillLevel=0)
        self.level_band = pg.LinearRegionItem(swapMode="block")
        self.profile = pg.PlotCurveItem(connect="finite")
        self.histogram_plot.addItem(self.histogram)
        self.histogram_plot.addItem(self.level_band)
        self.histogram_plot.up.setTicks([[]])
        self.histogram_plot.up.set_scale(Scale("Pixels"))
        self.histogram_plot.show_range(0, 0, 1)
        self.histogram_plot.show_range(1, 0, 1.05)
        self.profile_plot.addItem(self.profile)
        self.profile_plot.show_range(1, -0.05, 1.05)
        self._histogram_range: Range = (0.0, 1.0)
        for at, plot in enumerate((self.profile_plot, self.histogram_plot), 1):
            self.canvas.addItem(plot, at, 0)

    def _arrange(self) -> None:
        shown = (self.profile_choice.currentIndex() > 0, self.shows_histogram.isChecked())
        for plot, is_shown, height in zip((self.profile_plot, self.histogram_plot), shown, (1, 0.7), strict=True):
            plot.setVisible(is_shown)
            plot.setFixedHeight(_STRIP_PX * height * is_shown)
        self.profile_line.setVisible(shown[0])
        self._statistics_s = 0
        self.redraw()

    def _transpose(self) -> None:
        self._across, self._down = (0, 1) if self.transposes.isChecked() else (1, 0)
        self.show_all()

    def _swapped(self, pair: tuple[T, T]) -> tuple[T, T]:
        """Convert (across, down) to (row, column), or back."""
        return pair[self._across], pair[self._down]

    def set_theme(self, theme: Theme) -> None:
        super().set_theme(theme)
        for part in (self.bar, self.histogram_plot, self.profile_plot):
            part.set_theme(theme)
        self.histogram.setPen(theme.accent)
        self.histogram.setBrush(colour(theme.accent, 0.4))
        self.level_band.setBrush(colour(theme.faint, 0.15))
        self.profile.setPen(theme.stages["kernel"][0])
        for line in (self.profile_line, *self.level_band.lines):
            line.setPen(theme.stages["kernel"][0])
        self.redraw()

    def show_all(self) -> None:
        rows, columns = self.subject.scales
        is_alike = (rows.unit, abs(rows.step)) == (columns.unit, abs(columns.step))
        is_alike &= bool(rows.unit) or (rows.name, columns.name) == ("row", "column")
        self.plot.vb.setAspectLocked(is_alike and 1 / _MAX_ASPECT <= rows.size / columns.size <= _MAX_ASPECT)
        self.plot.vb.setLimits(minXRange=2, minYRange=2)
        across, down = self._swapped((rows, columns))
        self.plot.across.set_scale(across)
        self.plot.up.set_scale(down)
        self.plot.vb.setRange(QRectF(-0.5, -0.5, across.size, down.size), padding=0)
        self.plot.vb.shows_all = True
        self.reframe()

    def _zoomed(self) -> None:
        self.plot.vb.shows_all = False
        self.reframe()

    def _resized(self) -> None:
        if self.plot.vb.shows_all:
            self.show_all()
        else:
            self.reframe()

    def _show_saturation(self) -> None:
        self.saturation_field.show_text("" if self.saturation is None else f"{self.saturation:.8g}")

    def set_subject(self, subject: Subject) -> None:
        super().set_subject(subject)
        if self._clipping:
            self._clipping = ClipFinder()
            self._follow_bit_depth(np.zeros(1))

    def _follow_bit_depth(self, sample: Array) -> None:
        if self._clipping is None or not self.subject.is_in_counts:
            return
        self._clipping.add(sample)
        saturation = self.subject.saturation(self._clipping.bit_depth)
        if saturation != self.saturation:
            self.saturation = saturation
            self._show_saturation()
            self.crop_changed.emit()

    def _set_saturation(self, text: str) -> None:
        if text and number_in(text) is None:
            self.refused.emit(f"{text[:40]!r} is not a number. Type the value at which a pixel counts as saturated.")
        else:
            self.saturation = number_in(text)
            self._clipping = None
        self._show_saturation()
        self.reframe()

    def _choose_profile(self, x: float, y: float) -> None:
        self.profiled = list(self._swapped((round(x), round(y))))
        self.redraw()

    def _dragged_band(self) -> None:
        start, end = self._histogram_range
        low, high = (start + one * (end - start) for one in self.level_band.getRegion())
        if low < high:
            self.levels.set_range(low, high)

    def crop(self) -> Crop:
        across, down = (self.subject.scales[axis].size for axis in (self._across, self._down))
        (left, right), (top, bottom) = self.plot.indices(0, across), self.plot.indices(1, down)
        saturation, decade = self.saturation, self.subject.db_per_decade
        if saturation is not None and decade:
            saturation = 10 ** min(300, saturation / decade)
        crop = self.framed(self._swapped((left, top)), self._swapped((right, bottom)), saturation)
        (x_low, x_high), (y_low, y_high) = self.plot.vb.viewRange()  # the image may fill only part of the plot
        shares = min(1, (bottom - top) / (y_high - y_low)), min(1, (right - left) / (x_high - x_low))
        height, width = (max(1, round(pixels * share)) for pixels, share in zip(crop.pixels, shares, strict=True))
        return replace(crop, pixels=self._swapped((width, height)))

    def crops(self) -> list[Crop]:
        """The engine also cuts a small image, while tables correct it."""
        return [self.crop()]

    def _tiles(self) -> tuple[Tile | None, Tile | None]:
        """A sample of the whole image, and the part in view."""
        subject, preview, crop = self.subject, self.snapshot.latest, self.crop()
        if whole := subject.whole(preview, crop.plane):
            everything = Crop(0, pixels=_STATISTICS_PIXELS, saturation=crop.saturation)
            return cut_image(whole, everything, samples=True), cut_image(whole, crop)
        overview = subject.overview(preview, crop.plane)
        return overview, subject.detail(preview, crop) or overview

    def show_snapshot(self, snapshot: Snapshot, frozen: bool, at_once: bool) -> None:
        """A preview arrives without its image if a newer one is close behind. The last image stays until then."""
        if snapshot.previews and self.snapshot.previews:
            preview, plane = snapshot.latest, self.plane.value()
            if not (preview.overviews or self.subject.whole(preview, plane)):
                snapshot = self.snapshot
        super().show_snapshot(snapshot, frozen, at_once)

    def redraw(self) -> None:
        if not self.snapshot.previews:  # what is drawn belongs to an earlier run
            self.tile, self._statistics_s = None, 0.0
            self.image.hide()
            self.backdrop.hide()
            self.warning.hide()
            self.histogram.setData([0, 1], [0])
            self.profile.setData([], [])
        super().redraw()

    def draw(self) -> None:
        overview, tile = self._tiles()
        self.tile = tile
        self.image.setVisible(tile is not None)
        self.backdrop.setVisible(tile is not None and tile is not overview and tile.crop != self.crop())
        if overview is None or tile is None:
            return
        self.coverage.add(self.snapshot.previews[-1])
        sample = self.subject.displayed(overview.values)
        if self.frozen or time.monotonic() - self._statistics_s > _STATISTICS_S:
            self._statistics_s = time.monotonic()
            self._follow_bit_depth(tile.values if tile.step == (1, 1) else sample)
            self._show_statistics(self._usable(overview, sample))
            self._nonfinite = nonfinite_words(tile.values)
            self.warn_if_empty(tile.values)
        levels, colours = self.levels.range, palette(self.colour_map.currentText(), self.theme.base)
        self._values = self.subject.displayed(tile.values)
        indices = colour_indices(self._values, levels)
        if tile.saturated is not None:
            indices[tile.saturated] = SATURATED
        self._show_tile(self.image, tile, indices, colours)
        if self.backdrop.isVisible():  # fills the gaps while the engine catches up with a pan
            self._show_tile(self.backdrop, overview, colour_indices(sample, levels), colours)
        self.bar.show_levels(levels, colours, self._words)
        self._show_band()
        if self.profile_plot.isVisible():
            self._show_profile(tile)

    def _show_tile(self, item: pg.ImageItem, tile: Tile, indices: Array, colours: Array) -> None:
        left, top = self._swapped(tile.first)
        width, height = self._swapped((indices.shape[0] * tile.step[0], indices.shape[1] * tile.step[1]))
        pixels = np.ascontiguousarray(indices.transpose(self._down, self._across))
        show_indices(item, pixels, colours, QRectF(left - 0.5, top - 0.5, width, height))

    @property
    def _words(self) -> str:
        return self.subject.info.name + (f" ({self.subject.unit})" if self.subject.unit else "")

    def _usable(self, overview: Tile, sample: Array) -> Array:
        """Detectors mask pixels with their highest value, which would turn the rest of the image black."""
        saturated = overview.saturated
        if not overview.is_corrected and self.saturation is not None:
            saturated = sample >= self.saturation
        usable = np.isfinite(sample)
        if saturated is not None and (usable & ~saturated).any():
            usable &= ~saturated
        values: Array = sample[usable].astype(float)
        return values

    def _show_statistics(self, finite: Array) -> None:
        if not len(finite):
            self.histogram.setData([0, 1], [0])
            return
        least, low, high, most = np.percentile(finite, (0, _CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT, 100)).tolist()
        self.levels.follow((low, high), (least, most))
        if self.histogram_plot.isVisible() and not any(one.moving for one in (self.level_band, *self.level_band.lines)):
            start, end = self._histogram_range = self.levels.extent
            heights = np.log1p(np.histogram((finite - start) / (end - start), _BINS, (0, 1))[0])
            self.histogram.setData(np.linspace(0, 1, _BINS + 1), heights / max(1, heights.max()))
            self.histogram_plot.across.set_scale(Scale(self._words, "", start, end - start))

    def _show_band(self) -> None:
        start, end = self._histogram_range
        band = tuple((one - start) / (end - start) for one in self.levels.range)
        if not any(one.moving for one in (self.level_band, *self.level_band.lines)):
            self.level_band.blockSignals(True)
            self.level_band.setRegion(band)
            self.level_band.blockSignals(False)

    def _show_profile(self, tile: Tile) -> None:
        fixed = self.profile_choice.currentIndex() - 1
        along, scales = 1 - fixed, self.subject.scales
        at = (self.profiled[fixed] - tile.first[fixed]) // tile.step[fixed]
        if not 0 <= at < self._values.shape[fixed]:  # it was zoomed out of view
            at = self._values.shape[fixed] // 2
            self.profiled[fixed] = tile.first[fixed] + at * tile.step[fixed]
        low, high = self.levels.range
        values = (np.take(self._values, at, fixed).astype(float) - low) / (high - low)
        centres = tile.first[along] + np.arange(len(values)) * tile.step[along] + (tile.step[along] - 1) / 2
        self.profile.setData(centres, np.clip(values, -1, 2))
        runs_down = along == self._down
        self.profile_line.setAngle(90 * runs_down)
        self.profile_line.setValue(self.profiled[fixed])
        self.profile_plot.show_range(0, *self.plot.vb.viewRange()[runs_down])
        self.profile_plot.across.set_scale(scales[along])
        where = f"{scales[fixed].name} {position_text(scales[fixed], self.profiled[fixed])}"
        self.profile_plot.up.set_scale(Scale(where, "", low, high - low))

    def read(self) -> str:
        if (tile := self.tile) is None or (point := self.pointed(self.plot)) is None:
            return ""
        place, scales = self._swapped((round(point.x()), round(point.y()))), self.subject.scales
        at = tuple((place[axis] - tile.first[axis]) // tile.step[axis] for axis in (0, 1))
        if not all(0 <= at[axis] < self._values.shape[axis] and place[axis] < scales[axis].size for axis in (0, 1)):
            return ""
        if tile.is_sampled:
            place = (tile.first[0] + at[0] * tile.step[0], tile.first[1] + at[1] * tile.step[1])
        where = ", ".join(f"{one.name} {position_text(one, index)}" for one, index in zip(scales, place, strict=True))
        notes = "" if tile.is_sampled or tile.step == (1, 1) else f" (mean of {tile.step[0]} × {tile.step[1]})"
        notes += ", saturated" if tile.saturated is not None and tile.saturated[at] else ""
        return f"{where[:1].upper()}{where[1:]}: {value_text(self._values[at].item(), self.subject.unit)}{notes}"

    def describe(self) -> list[str]:
        if (tile := self.tile) is None:
            return [f"No image of this {self.subject.plane_name if self.subject.planes > 1 else 'record'} has arrived"]
        steps = f"{tile.step[0]} × {tile.step[1]}"
        detail = (
            "full resolution"
            if tile.step == (1, 1)
            else f"1 pixel shown per {steps}"
            if tile.is_sampled
            else f"{steps} pixels averaged"
        )
        saturated = f"{counted(tile.saturated_count, 'pixel')} saturated" if tile.saturated_count else ""
        record = f"Record {self.snapshot.previews[-1].record:,}"
        return [self._nonfinite, record, self.snapshot.camera_words, saturated, self.coverage_words, detail]
