"""The data: waveform, spectrum and waterfall."""

import math

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QRectF
from PySide6.QtWidgets import QSpinBox, QWidget

from qmon.analysis.history.history import History
from qmon.analysis.history.signal import WATERFALL_ROWS, Picture
from qmon.gui.plots import WordAxis, colour_axes, set_range, set_title, small_plot
from qmon.gui.theme import Theme
from qmon.gui.widgets import column, tip

_LEFT_PX = 38
_WAVEFORM_POINTS = 256
_SPECTRUM_POINTS = 1024
_RANGE_DB = 120
_ON_DEVICE = "Waveform: not on the host"

_HELP = (
    f"The first {_WAVEFORM_POINTS} samples of a recent record. Integers are scaled to ±1.",
    "The power in each frequency bin of a recent record, in dB of full scale.",
    f"The spectra of up to {WATERFALL_ROWS} records, a few dozen a second, over the same frequencies as above. "
    "From purple to yellow spans the spectrum's axis of dB.",
)


class SignalPanel(QWidget):
    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self._history, self._unit = History(), 1.0
        self._ticks: list[list[tuple[int, str]]] = []
        self.channel = QSpinBox(prefix="Channel ")
        self.channel.setToolTip(tip("The channel that the three plots show."))
        self.canvas = pg.GraphicsLayoutWidget()
        self.canvas.ci.setContentsMargins(2, 0, 10, 2)
        self.canvas.ci.setSpacing(0)
        self.canvas.setMinimumSize(200, 200)
        self.frequency_axis = WordAxis("bottom", lambda value: f"{value / self._unit:.9g}")
        self._waveform = small_plot(self.canvas, self.font(), _LEFT_PX, left=WordAxis("left", "{:.2g}".format))
        self.canvas.nextRow()
        self._spectrum = small_plot(self.canvas, self.font(), _LEFT_PX, bottom=self.frequency_axis)
        self.canvas.nextRow()
        self._waterfall = small_plot(self.canvas, self.font(), _LEFT_PX)
        for plot, words in zip((self._waveform, self._spectrum, self._waterfall), _HELP, strict=True):
            plot.setToolTip(tip(words))
        self._waveform.hideAxis("bottom")
        self._waterfall.hideAxis("bottom")
        self._waterfall.getAxis("left").setTicks([[]])
        for at, stretch in enumerate((3, 5, 5)):
            self.canvas.ci.layout.setRowStretchFactor(at, stretch)
            self.canvas.ci.layout.setRowPreferredHeight(at, 20 * stretch)
        self._quadrature, self._samples, self.curve = (pg.PlotCurveItem(connect="finite") for _ in range(3))
        self.image = pg.ImageItem(axisOrder="row-major", lut=pg.colormap.get("viridis").getLookupTable(nPts=256))
        for plot, item in (
            (self._waveform, self._quadrature),
            (self._waveform, self._samples),
            (self._spectrum, self.curve),
            (self._waterfall, self.image),
        ):
            plot.addItem(item)
        self.setLayout(column(self.channel, (self.canvas, 1), spacing=3))
        self.channel.valueChanged.connect(lambda: self.refresh(self._history))
        self._shown: tuple[object, ...] = ()
        self._peak, self._levels_db = 0.0, (0.0, 0.0)
        self.set_theme(theme)

    def set_theme(self, theme: Theme) -> None:
        self._theme, self._shown = theme, ()
        self.canvas.setBackground(theme.base)
        for plot in (self._waveform, self._spectrum, self._waterfall):
            colour_axes(plot, theme)
        self._quadrature.setPen(theme.stages["kernel"][0])
        self._samples.setPen(theme.accent)
        self.curve.setPen(theme.accent)

    def refresh(self, history: History) -> None:
        self._history, shown = (
            history,
            (history.signal, history.signal.version, self.channel.value(), history.setup is None),
        )
        if shown == self._shown:
            return
        self._shown, source = shown, history.setup.source if history.setup else None
        self.channel.setMaximum(source.format.channels - 1 if source else 0)
        self.channel.setVisible(self.channel.maximum() > 0)
        if source is None or (picture := history.signal.picture(self.channel.value())) is None:
            for item in (self._quadrature, self._samples, self.curve, self.image):
                item.clear()
            self._set_titles(
                _ON_DEVICE if source and source.peer else "Waveform: no samples yet", "Spectrum", "Waterfall"
            )
            return
        unit = "cycles/sample"
        self._unit = 1.0
        if source.sample_rate:
            power = int(np.clip(math.log10(max(1, np.abs(picture.frequencies).max())) // 3, 0, 4))
            unit, self._unit = ("Hz", "kHz", "MHz", "GHz", "THz")[power], 1000.0**power
        spectrum = f"Spectrum, dB by {unit}" if picture.from_device else f"Host FFT, dB by {unit}"
        waveform = "Waveform, I and Q" if source.format.components == 2 else "Waveform"
        self._set_titles(_ON_DEVICE if source.peer else waveform, spectrum, "Waterfall, newest on top")
        self._show_waveform(picture)
        self._show_spectra(picture)

    def _set_titles(self, *titles: str) -> None:
        for plot, title in zip((self._waveform, self._spectrum, self._waterfall), titles, strict=True):
            set_title(plot, title, self._theme, self.font())

    def _show_waveform(self, picture: Picture) -> None:
        samples = picture.waveform[:_WAVEFORM_POINTS]
        peak = float(np.abs(samples[np.isfinite(samples)]).max(initial=0)) or 1.0
        if not self._peak / 4 < peak <= self._peak:
            self._peak = 2.0 ** min(1000, math.ceil(math.log2(peak)))
        # Drawn against the peak, since a view cannot hold a range of 1e-30.
        self._samples.setData(np.real(samples) / self._peak)
        self._quadrature.setData(np.imag(samples) / self._peak if np.iscomplexobj(samples) else np.empty(0))
        set_range(self._waveform, (0, max(1, len(samples) - 1)), (-1.3, 1.3))
        ticks = [[(side, f"{side * self._peak:.{2 if 0.01 < self._peak < 100 else 1}g}") for side in (-1, 0, 1)]]
        if ticks != self._ticks:
            self._ticks = ticks
            self._waveform.getAxis("left").setTicks(ticks)

    def _show_spectra(self, picture: Picture) -> None:
        frequencies, spectrum_db, rows = picture.frequencies, picture.spectrum_db, picture.waterfall_db
        firsts = np.arange(0, len(spectrum_db), max(1, len(spectrum_db) // _SPECTRUM_POINTS))
        self.curve.setData(frequencies[firsts], np.maximum.reduceat(spectrum_db, firsts))
        high_db = float(rows.max())
        low_db = max(high_db - _RANGE_DB, float(np.percentile(rows[-8:], 5)))
        if not (0 <= self._levels_db[1] - high_db < 25 and 0 <= low_db - self._levels_db[0] < 25):
            self._levels_db = (10 * math.floor(low_db / 10) - 5, 10 * math.ceil(high_db / 10) + 5)
        band = (float(frequencies[0]), float(frequencies[-1]) if len(frequencies) > 1 else 1.0)
        set_range(self._spectrum, band, self._levels_db)
        # Several bins share a pixel, and the strongest of them is the one to show.
        step = max(1, rows.shape[1] // max(1, round(self._waterfall.vb.width() * self.devicePixelRatioF())) + 1)
        rows = np.maximum.reduceat(rows, np.arange(0, rows.shape[1], step), axis=1)
        levels = np.clip((rows - self._levels_db[0]) * (255 / (self._levels_db[1] - self._levels_db[0])), 0, 255)
        self.image.setImage(levels.astype(np.uint8), levels=(0, 255))
        self.image.setRect(QRectF(0, -len(rows), 1, len(rows)))
        set_range(self._waterfall, (0, 1), (-min(WATERFALL_ROWS, max(16, len(rows))), 0))
