"""The viewer for results with one axis: a spectrum or a waveform, with its waterfall."""

from dataclasses import replace

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtWidgets import QComboBox, QSpinBox, QWidget

from qmon.analysis.history.lines import Accumulator, Coverage, Waterfall, coverage, peaks, same_points
from qmon.analysis.history.subjects import Scale, Subject
from qmon.gui.parts.fields import guard_wheel
from qmon.gui.parts.theme import Theme
from qmon.gui.parts.widgets import holding, label, row, sized, switch, tip
from qmon.gui.viewers.axes import Plot, position_text, short_position_text, value_text
from qmon.gui.viewers.base import Viewer, nonfinite_words
from qmon.gui.viewers.levels import ColourBar, colour_indices, colour_map_box, palette, show_indices
from qmon.gui.viewers.overlay import Overlay, overlaid_planes, plane_colour
from qmon.gui.viewers.peak_labels import label_peaks
from qmon.model.results.preview import Preview
from qmon.model.results.tiles import Array, Crop, Tile, cut_lines

_FFT_SIZES = [str(1 << power) for power in range(6, 21)]
_PEAKS = 3
_PEAKS_APART = 0.03  # of the plot's width
_PEAK_MARGIN_DB = 6  # above the median; lower peaks are mostly noise
_RANGE_DB = 120
_FIRST_SAMPLES = 256  # the initial zoom for input; a whole record would be a blur


class LineViewer(Viewer):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, "dB range" if subject.unit.startswith("dB") else "Range", zooms=(True, False))
        self.accumulator = Accumulator()
        self.waterfall = Waterfall(subject)
        self._others: dict[int, Accumulator] = {}  # by overlaid plane
        self.found_peaks: list[tuple[int, float]] = []  # index and displayed value
        self.waterfall_rows: Array = np.empty((0, 0))
        self._span_s, self._edges = 0.0, np.empty(0)  # of the waterfall's rows and columns
        self._line: Tile | None = None  # as drawn
        self._added_record, self._was_zoomed = -1, False
        self._is_iq = subject.info.dtype.startswith("complex") and not subject.is_spectrum
        self._make_plots()
        self.add_controls(*self._make_controls())
        self.plane.valueChanged.connect(self._restart)
        self.plot.vb.sigRangeChangedManually.connect(self.reframe)
        self.plot.vb.sigResized.connect(self.reframe)
        self.waterfall_plot.vb.sigRangeChangedManually.connect(self._zoomed_waterfall)
        self.waterfall_plot.vb.double_clicked.connect(self.show_all)
        self._arrange()
        self.set_subject(subject)
        self.show_all()
        if subject.origin == "input" and subject.role != "shot" and subject.scales[0].name != "column":
            self.plot.show_range(0, 0, min(_FIRST_SAMPLES, subject.scales[0].size) - 1)

    def _make_plots(self) -> None:
        self.held, self.quadrature, self.curve = (pg.PlotCurveItem(connect="finite") for _ in range(3))
        self.cursor_line = pg.InfiniteLine(angle=90)
        self.markers = pg.ScatterPlotItem(symbol="t", size=8, pen=None)
        self.marker_texts = [pg.TextItem(anchor=(0.5, 0.5)) for _ in range(_PEAKS)]
        for item in (self.cursor_line, self.held, self.quadrature, self.curve, self.markers, *self.marker_texts):
            self.plot.addItem(item)
        for text in self.marker_texts:
            text.setFont(sized(self.font(), 0.9))
        self.cursor_line.hide()
        self.overlay = Overlay(self.plot, self.font())
        self.plot.show_range(1, 0, 1)
        self.waterfall_plot, self.bar = Plot(self.font(), (True, False)), ColourBar(self.font())
        self.waterfall_plot.hideAxis("bottom")
        self.waterfall_plot.show_range(1, -1, 0)
        self.bar.setContentsMargins(4, 1, 0, 1)
        self.image = pg.ImageItem(axisOrder="row-major")
        self.waterfall_plot.addItem(self.image)
        self.canvas.addItem(self.waterfall_plot, 1, 0)
        self.canvas.addItem(self.bar, 1, 1)

    def _make_controls(self) -> tuple[list[QWidget], list[QWidget]]:
        self.fft_size = QComboBox(editable=True, insertPolicy=QComboBox.InsertPolicy.NoInsert)
        self.fft_size.addItems(_FFT_SIZES)
        self.fft_size.setCompleter(None)  # type: ignore[arg-type]
        self.fft_size.setToolTip(tip("Points in each FFT. Choose a size or type one. On the command line: --fft-size"))
        guard_wheel(self.fft_size)
        self.fft_size.textActivated.connect(self._choose_fft_size)
        if typed := self.fft_size.lineEdit():
            typed.returnPressed.connect(lambda: self._choose_fft_size(typed.text()))
        self.average = QSpinBox(prefix="Average ", minimum=1, maximum=1000)
        self.average.setKeyboardTracking(False)
        self.average.setToolTip(tip("Show a running average of about this many results. Saved results do not change."))
        guard_wheel(self.average)
        self.average.valueChanged.connect(self._restart)
        self.max_hold = switch(
            "Max hold", "Also show the maximum of each point since this box was ticked.", self._restart
        )
        self.shows_peaks = switch("Peaks", f"Mark up to {_PEAKS} of the highest peaks in view.", self.redraw)
        self.shows_waterfall = switch(
            "Waterfall", "Show earlier results as rows of colour, with the newest on top.", self._arrange
        )
        self.colour_map = colour_map_box("viridis")
        self.colour_map.currentIndexChanged.connect(self.redraw)
        self.shows_peaks.setChecked(self.subject.is_spectrum and self.subject.role == "plain")
        self.shows_waterfall.setChecked(self.subject.is_spectrum and self.subject.role != "tuned")
        self.size_choice = holding(row(label("FFT size"), self.fft_size, spacing=4))
        name = self.subject.plane_name
        self.overlays = switch("All", f"Also draw up to seven other {name}s, behind the chosen one.", self._overlay)
        self.overlays.setChecked(not self._is_iq)
        of_real: list[QWidget] = [self.max_hold, self.shows_peaks, self.shows_waterfall, self.colour_map]
        self.own(self.overlays, self.size_choice, *of_real)
        main: list[QWidget] = [self.overlays] if self.subject.planes > 1 else []
        if self.subject.fft_size:
            main.append(self.size_choice)
        return main, [self.average] if self._is_iq else [self.average, *of_real]

    def _choose_fft_size(self, text: str) -> None:
        self.fft_size.clearFocus()
        self.fft_size.setEditText(str(self.subject.fft_size))  # until the engine has applied the change
        if text != str(self.subject.fft_size):
            self.edited.emit("fft_size", text)

    def _arrange(self) -> None:
        is_shown, grid = self.shows_waterfall.isChecked(), self.canvas.ci.layout
        self.colour_map.setEnabled(is_shown)
        for part in (self.waterfall_plot, self.bar):
            part.setVisible(is_shown)
            part.setMaximumHeight(1e6 * is_shown)
        self.bar.setFixedWidth(72 * is_shown)
        for at in (0, 1):
            grid.setRowPreferredHeight(at, 100 * (is_shown or not at))
        self.redraw()

    def set_theme(self, theme: Theme) -> None:
        super().set_theme(theme)
        self.waterfall_plot.set_theme(theme)
        self.bar.set_theme(theme)
        self.cursor_line.setPen(theme.line)
        self.markers.setBrush(theme.text)
        for text in self.marker_texts:
            text.setColor(theme.text)
        self.redraw()

    def set_subject(self, subject: Subject) -> None:
        self.waterfall, self._line = Waterfall(subject), None
        self._erase()
        self.fft_size.setCurrentIndex(self.fft_size.findText(str(subject.fft_size)))
        self.fft_size.setEditText(str(subject.fft_size))
        super().set_subject(subject)
        self._restart()

    def _erase(self) -> None:
        """What is drawn belongs to the previous axes."""
        self.found_peaks, self.waterfall_rows = [], np.empty((0, 0))
        for item in (self.curve, self.quadrature, self.held, *self.marker_texts, self.warning):
            item.hide()
        for curve in self.overlay.curves.values():
            curve.clear()
        self.markers.clear()
        self.image.clear()

    def set_editable(self, editable: bool) -> None:
        self.fft_size.setEnabled(editable)

    @property
    def _planes(self) -> range:
        """Those that are drawn."""
        chosen = self.plane.value()
        return overlaid_planes(chosen, self.subject.planes) if self.overlays.isChecked() else range(chosen, chosen + 1)

    def _overlay(self) -> None:
        self.crop_changed.emit()
        self._restart()

    def crops(self) -> list[Crop]:
        (crop,) = super().crops()
        return [replace(crop, plane=plane) for plane in self._planes] if self.subject.is_large else [crop]

    def _restart(self) -> None:
        self._others = {one: Accumulator(self.average.value()) for one in self._planes if one != self.plane.value()}
        self.accumulator, self.coverage = Accumulator(self.average.value()), Coverage()
        self._added_record = -1
        self.redraw()

    def show_all(self) -> None:
        (scale,) = self.subject.scales
        self.plot.across.set_scale(scale)
        for plot in (self.plot, self.waterfall_plot):
            plot.vb.setLimits(xMin=0, xMax=scale.size - 1, minXRange=min(4, scale.size - 1))
            plot.show_range(0, 0, scale.size - 1)
        self.reframe()

    def _zoomed_waterfall(self) -> None:
        self.plot.show_range(0, *self.waterfall_plot.vb.viewRange()[0])
        self.reframe()

    def reframe(self) -> None:
        self._was_zoomed = True
        super().reframe()

    def crop(self) -> Crop:
        left, right = self.plot.indices(0, self.subject.scales[0].size)
        crop = self.framed((0, left), (1, right))
        return replace(crop, pixels=(1, crop.pixels[1]))

    def _accumulate(self, crop: Crop) -> None:
        """Averages and maxima include every preview, even those that arrived between two redraws."""
        previews, accumulator = self.snapshot.previews, self.accumulator
        takes_all = self._added_record >= 0 and (accumulator.length > 1 or self.max_hold.isChecked())
        latest = [self.snapshot.latest]
        if self.subject.origin != "device":  # the last record of a burst may come without its input
            latest = [one for one in previews[-2:] if len(one.data)][-1:]
        for preview in previews if takes_all else latest:
            if preview.record > self._added_record and (line := self.subject.line(preview, crop)):
                accumulator.add(line)
                self._accumulate_others(preview, crop)
                self.coverage.add(preview)
                self._added_record, self._was_zoomed = preview.record, False
        line = self.subject.line(self.snapshot.latest, crop) if self._was_zoomed and self.subject.is_large else None
        if line and accumulator.average and not same_points(line, accumulator.average):
            accumulator.add(line)
            self._accumulate_others(self.snapshot.latest, crop)

    def _accumulate_others(self, preview: Preview, crop: Crop) -> None:
        for plane, accumulator in self._others.items():
            if line := self.subject.line(preview, replace(crop, plane=plane)):
                accumulator.add(line)

    def _colour_curves(self) -> None:
        theme = self.theme
        is_alone = len(self._planes) == 1
        self.overlay.show_planes(self._planes, self.plane.value(), theme)
        self.curve.setPen(theme.accent if is_alone else plane_colour(self.plane.value(), theme))
        for curve in (self.quadrature, self.held):
            curve.setPen(theme.limit if is_alone else theme.faint)

    def _in_view(self, line: Tile, crop: Crop) -> Tile:
        return cut_lines(line, crop) if line.crop is None and line.step == (1, 1) else line

    def _points(self, line: Tile, part: str = "real") -> tuple[Array, Array]:
        """Where several values share a pixel, the curve runs through their lowest and their highest."""
        at = line.first[1] + np.arange(line.values.shape[1]) * line.step[1] + (line.step[1] - 1) / 2
        values = line.values[0] if line.lows is None else np.column_stack([line.lows[0], line.values[0]]).ravel()
        return at if line.lows is None else np.repeat(at, 2), self.subject.displayed(getattr(values, part))

    def _heights(self, values: Array) -> Array:
        low, high = self.levels.range
        with np.errstate(all="ignore"):
            heights: Array = np.clip((values - low) / (high - low), -1, 2)
        return heights

    def draw(self) -> None:
        self._accumulate(crop := self.crop())
        average, maximum = self.accumulator.average, self.accumulator.maximum
        if average is None or maximum is None:
            return
        line = self._line = self._in_view(average, crop)
        curves = {self.curve: self._points(line)}
        self._colour_curves()
        for plane, other in self._others.items():
            if other.average:
                curves[self.overlay.curves[plane]] = self._points(
                    self._in_view(other.average, replace(crop, plane=plane))
                )
        if self._is_iq:
            curves[self.quadrature] = self._points(line, "imag")
        if self.max_hold.isChecked():
            curves[self.held] = self._points(replace(self._in_view(maximum, crop), lows=None))
        if self.shows_waterfall.isChecked():
            height = max(16, round(self.waterfall_plot.vb.height()))
            self.waterfall_rows, self._span_s = self.waterfall.image(self.snapshot.previews, crop, height)
        self._follow(np.concatenate([values for _, values in curves.values()]))
        for curve in (self.curve, self.quadrature, self.held):
            curve.setVisible(curve in curves)
        for curve, (at, values) in curves.items():
            curve.setData(at, self._heights(values))
        low, high = self.levels.range
        self.plot.up.set_scale(Scale(self._words, "", low, high - low))
        self._show_peaks(line)
        self.warn_if_empty(line.values)
        if self.shows_waterfall.isChecked():
            self._show_waterfall(crop)

    @property
    def _words(self) -> str:
        subject = self.subject
        if subject.is_histogram:
            return "Count"
        name = "Power" if subject.db_per_decade else subject.info.name + ", I and Q" * self._is_iq
        return name + (f" ({subject.unit})" if subject.unit else "")

    def _follow(self, values: Array) -> None:
        if len(finite := values[np.isfinite(values)]):
            least, most = float(finite.min()), float(finite.max())
            if self.shows_waterfall.isChecked():  # or after a moment of silence, all earlier rows would be saturated
                most = float(self.waterfall_rows.max(initial=most, where=np.isfinite(self.waterfall_rows)))
            low = max(most - _RANGE_DB, float(np.percentile(finite, 2))) if self.subject.unit[:2] == "dB" else least
            self.levels.follow((low - (most - low) / 20, most + (most - low) / 8), (low, most))

    def _highest(self, line: Tile, at: int) -> int:
        """The index, in the whole line, of the highest value behind a point that is drawn."""
        first, finest = line.first[1] + at * line.step[1], self.accumulator.average
        if finest is None or finest.step != (1, 1) or self._is_iq:
            return first + line.step[1] // 2
        return first + int(finest.values[0, first - finest.first[1] :][: line.step[1]].argmax())

    def _show_peaks(self, line: Tile) -> None:
        values, (scale,) = self.subject.displayed(line.values[0].real), self.subject.scales
        tops = peaks(values, _PEAKS * self.shows_peaks.isChecked(), round(len(values) * _PEAKS_APART))
        if self.subject.unit.startswith("dB") and len(tops) > 1:
            floor_db = np.median(values[np.isfinite(values)])
            tops = [tops[0], *(at for at in tops[1:] if values[at] - floor_db >= _PEAK_MARGIN_DB)]
        self.found_peaks = [(self._highest(line, at), float(values[at])) for at in tops]
        heights = np.minimum(self._heights(values[tops]) + 0.03, 0.97)
        self.markers.setData([index for index, _ in self.found_peaks], heights)
        places = [QPointF(index, height) for (index, _), height in zip(self.found_peaks, heights, strict=True)]
        unit = self.subject.unit
        words = [f"{short_position_text(scale, index)}, {value_text(value, unit)}" for index, value in self.found_peaks]
        label_peaks(self.plot.vb, self.marker_texts, places, words)

    def _show_waterfall(self, crop: Crop) -> None:
        edges, colours = self.waterfall.columns(crop), palette(self.colour_map.currentText(), self.theme.base)
        place = QRectF(edges[0] - 0.5, -1, edges[-1] - edges[0], 1)
        show_indices(self.image, colour_indices(self.waterfall_rows, self.levels.range), colours, place)
        self._edges = edges
        self.waterfall_plot.show_range(0, *self.plot.vb.viewRange()[0])
        self.waterfall_plot.up.set_scale(Scale("Time (s)", "", 0, self._span_s))
        self.bar.show_levels(self.levels.range, colours, self._words)

    def read(self) -> str:
        line, (scale,), unit = self._line, self.subject.scales, self.subject.unit
        point, earlier = self.pointed(self.plot), self.pointed(self.waterfall_plot)
        self.cursor_line.setVisible(point is not None)
        if earlier is not None and (rows := self.waterfall_rows).size:
            row = min(len(rows) - 1, int((1 + earlier.y()) * len(rows)))
            column = np.clip(np.searchsorted(self._edges, earlier.x() + 0.5) - 1, 0, rows.shape[1] - 1)
            value = "no data" if np.isnan(rows[row, column]) else value_text(float(rows[row, column]), unit)
            return f"{position_text(scale, round(earlier.x()))}, {-earlier.y() * self._span_s:.2f} s earlier: {value}"
        if point is None or line is None:
            return ""
        at = min(line.values.shape[1] - 1, max(0, (round(point.x()) - line.first[1]) // line.step[1]))
        index, number = self._highest(line, at), self.subject.displayed(line.values[0, at : at + 1]).item()
        self.cursor_line.setValue(index)
        value = f"I {number.real:.5g}, Q {number.imag:.5g} {unit}" if self._is_iq else value_text(number, unit)
        shared = f" (highest of {line.step[1]:,} points)" if line.step[1] > 1 else ""
        return f"{scale.name.capitalize()} {position_text(scale, index)}: {value}{shared}{self._read_others(index)}"

    def _read_others(self, index: int) -> str:
        words = ""
        for plane, other in self._others.items():
            if (line := other.average) and not self._is_iq:
                at = min(line.values.shape[1] - 1, max(0, (index - line.first[1]) // line.step[1]))
                value = self.subject.displayed(line.values[0, at : at + 1]).item()
                words += (
                    f" · {self.subject.plane_name}\xa0{plane}:\xa0{value_text(value, self.subject.unit).split()[0]}"
                )
        return words

    def describe(self) -> list[str]:
        if (line := self._line) is None:
            return ["No result yet"]
        previews, accumulator, words = self.snapshot.previews, self.accumulator, list[str]()
        words.append(nonfinite_words(line.values))
        if not line.values.any():
            words.append("All zeros")
        words += ["Host FFT of the input"] * (self.subject.origin == "host FFT")
        words += [f"Record {self._added_record:,}", self.coverage_words]
        if accumulator.length > 1:
            words.append(f"average of {min(accumulator.count, accumulator.length)}")
        if self.shows_waterfall.isChecked():
            records = (previews[-1].ordinal or 0) - (previews[0].ordinal or 0) + 1
            words.append(f"waterfall: {coverage(records, len(previews)).removeprefix('showing ')}")
        return words
