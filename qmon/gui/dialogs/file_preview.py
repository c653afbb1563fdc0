"""A preview of a file before it is played: its format, its size, and a picture of its first samples."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QLineF, Qt, Signal
from PySide6.QtGui import QImage, QPainter, QPixmap
from PySide6.QtWidgets import QGroupBox, QLabel, QSizePolicy

from qmon.gui.background import Background
from qmon.gui.parts.labels import with_labels
from qmon.gui.parts.widgets import column, holding, label, row, scrolling
from qmon.model.errors import QmonError
from qmon.model.settings import Settings
from qmon.model.source_kinds import FILE, SourceInfo, kind_of
from qmon.model.units import counted, format_ns
from qmon.sources.describe import shape_text
from qmon.sources.files.formats import identify
from qmon.sources.interface.source import Replay
from qmon.sources.registry import open_source

_WIDTH_PX, _HEIGHT_PX = 220, 150
_SHOWN_FRAMES = 200
_MAX_SHOWN_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class FileDescription:
    title: str
    info: SourceInfo
    start: NDArray[Any] | None  # scaled to 0..1: the first image, or the first samples of the first channel


def _is_file(source: str) -> bool:
    try:
        return kind_of(source) is FILE
    except (QmonError, OSError):
        return False


def _start_of(source: Replay) -> NDArray[Any] | None:
    info, form = source.info, source.info.format
    frames = (info.record_frames if info.shape else min(_SHOWN_FRAMES, info.frames or 0)) or 0
    if frames > (info.frames or 0) or form.nbytes(frames) > _MAX_SHOWN_BYTES:
        return None
    source.read(0, data := np.empty(form.nbytes(frames), np.uint8))
    values = form.unpack(data).view(form.component).reshape(*(info.shape or (frames,)), -1)[..., 0]
    if info.shape:
        step = max(1, max(info.shape) // (2 * _WIDTH_PX))
        values = values[::step, ::step]
    with np.errstate(all="ignore"):
        values = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
        low, high = np.percentile(values, (0.5, 99.5) if info.shape else (0, 100))  # hot pixels would hide an image
        return np.asarray(np.nan_to_num((values - low) / (high - low), nan=0.5).clip(0, 1))


def describe_file(settings: Settings) -> FileDescription:
    with closing(open_source(settings)) as source:
        assert isinstance(source, Replay)
        return FileDescription(
            identify(Path(settings.source).expanduser(), settings).title, source.info, _start_of(source)
        )


def facts(info: SourceInfo) -> list[str]:
    form, frames, rate = info.format, info.frames or 0, info.sample_rate
    size = counted(frames, "frame")
    if info.record_frames:
        noun, each = ("image", shape_text(info.shape)) if info.shape else ("shot", counted(info.record_frames, "frame"))
        size = f"{counted(frames // info.record_frames, noun)} of {each}"
    lines = [f"{size}: {counted(form.channels, 'channel')} of {form.dtype}{' (I/Q)' * (form.components == 2)}"]
    if rate:
        lines.append(f"{rate:,.12g} frames/s, lasting {format_ns(1e9 * frames / rate)}")
    elif not info.shape:
        lines.append("No sample rate")
    if info.centre_frequency is not None:
        lines.append(f"Centred on {info.centre_frequency:,.12g} Hz")
    return lines


class FilePreview(QGroupBox):
    """Hidden unless the source is a file, which it opens on a worker thread."""

    settled = Signal()

    def __init__(self) -> None:
        super().__init__("File contents")
        self.heading, self.words, self.picture = label(bold=True, wraps=True), label(wraps=True), QLabel()
        self.picture.setFixedSize(_WIDTH_PX, _HEIGHT_PX)
        self.picture.setAlignment(Qt.AlignmentFlag.AlignCenter)
        text = scrolling(holding(column(self.heading, self.words, None)))
        text.setFixedHeight(_HEIGHT_PX)
        self.setLayout(row((text, 1), self.picture, margin=8))
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self.is_refused = False
        self.info: SourceInfo | None = None  # of the file that was read last
        self._wanted: Settings | None = None
        self._read: Settings | None = None
        self._background = Background(self)
        self._background.succeeded.connect(self._show_description)
        self._background.failed.connect(self._show_refusal)
        self._background.ended.connect(self._read_wanted)

    def show_settings(self, settings: Settings) -> None:
        self._wanted = settings if _is_file(settings.source) else None
        self.setHidden(self._wanted is None)
        self._read_wanted()

    def _read_wanted(self) -> None:
        if (settings := self._wanted) is None:
            self.is_refused, self._read = False, None
            self.info = None
        elif settings != self._read and not self._background.busy:
            self.is_refused, self._read = False, settings
            self._show(f"Reading {Path(settings.source).name}…", "", None)
            self._background.start(lambda job: describe_file(settings))
        self.settled.emit()

    def _show_refusal(self, cause: str) -> None:
        self.is_refused = True
        self.info = None
        self._show("This file cannot be played", cause, None)

    def _show_description(self, description: FileDescription) -> None:
        info = description.info
        self.info = info
        words = "\n\n".join(["\n".join(facts(info)), *info.notices])
        self._show(f"{description.title}: {info.name}", words, description.start)

    def _show(self, title: str, words: str, start: NDArray[Any] | None) -> None:
        self.heading.setText(title)
        self.words.setText(with_labels(words))
        self.picture.setVisible(start is not None)
        if start is not None:
            self.picture.setPixmap(_image(start) if start.ndim == 2 else self._line(start))
            self.picture.setToolTip("The first image" if start.ndim == 2 else "The first samples of the first channel")

    def _line(self, values: NDArray[Any]) -> QPixmap:
        pixmap = QPixmap(_WIDTH_PX, _HEIGHT_PX)
        pixmap.fill(self.palette().base().color())
        xs, ys = np.linspace(0, _WIDTH_PX - 1, len(values)), (0.95 - 0.9 * values) * _HEIGHT_PX
        with QPainter(pixmap) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(self.palette().text().color())
            painter.drawLines([QLineF(*ends) for ends in zip(xs, ys, xs[1:], ys[1:], strict=False)])
        return pixmap


def _image(values: NDArray[Any]) -> QPixmap:
    grey = (255 * values).astype(np.uint8).tobytes()
    image = QImage(grey, values.shape[1], values.shape[0], values.shape[1], QImage.Format.Format_Grayscale8)
    return QPixmap.fromImage(image.scaled(_WIDTH_PX, _HEIGHT_PX, Qt.AspectRatioMode.KeepAspectRatio).copy())
