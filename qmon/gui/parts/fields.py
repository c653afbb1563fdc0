"""An editor for each kind of option. Editors show and emit text, and `Settings` parses it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtGui import QFocusEvent, QMouseEvent
from PySide6.QtWidgets import QComboBox, QLineEdit, QSlider, QWidget

from qmon.gui.parts.labels import explanation
from qmon.gui.parts.widgets import CheckBox, label, row, tip
from qmon.model.settings import FLAG, Kind, Option, Settings

if TYPE_CHECKING:
    from superqt.utils import QSignalThrottler

_NOT_CHOSEN = ("source_options", "param", "table", "region", "measure", "centre_frequency")  # empty means none
# For bare numbers. Seconds would block a run for minutes.
UNITS = {"kernel_time": "ms", "host_time": "ms", "exposure": "ms"}
_DRAG_MS = 60


class _NoStrayWheel(QObject):
    """Scrolling past a control must not change a running acquisition."""

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        stray = event.type() == QEvent.Type.Wheel and isinstance(watched, QWidget) and not watched.hasFocus()
        if stray:
            event.ignore()
        return stray


def guard_wheel(widget: QWidget) -> None:
    widget.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
    widget.installEventFilter(_NoStrayWheel(widget))


def label_width(widget: QWidget) -> int:
    """The width that lines up a column of controls."""
    return widget.fontMetrics().horizontalAdvance("Record size") + 4


class Field(QWidget):
    edited = Signal(str)

    def show_text(self, text: str) -> None:
        raise NotImplementedError


class _NumberEdit(QLineEdit):
    """The click that gives it the focus selects the number, so that typing replaces it."""

    _is_first_click = False

    def focusInEvent(self, event: QFocusEvent) -> None:
        super().focusInEvent(event)
        self._is_first_click = event.reason() == Qt.FocusReason.MouseFocusReason

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        if self._is_first_click and not self.hasSelectedText():
            self.selectAll()
        self._is_first_click = False


class TextField(Field):
    def __init__(self, empty: str = "auto", unit: str = "", is_number: bool = False) -> None:
        super().__init__()
        self.edit = (_NumberEdit if is_number else QLineEdit)(placeholderText=empty)
        self.edit.editingFinished.connect(self._finished)
        self.edit.returnPressed.connect(self.edit.clearFocus)  # otherwise it would swallow the window's shortcuts
        self._unit = unit  # added to a bare number
        self.setLayout(row(self.edit))

    def _finished(self) -> None:
        if self.edit.isModified():
            self.edit.setModified(False)
            text = self.edit.text().strip()
            self.edited.emit(text + self._unit if text.replace(".", "", 1).isdigit() else text)

    def show_text(self, text: str) -> None:
        text = "" if text in ("auto", "default") else text
        if not self.edit.isModified() and text != self.edit.text():
            self.edit.setText(text)
            if self.edit.hasFocus():
                self.edit.selectAll()
            else:
                self.edit.setCursorPosition(0)


class ChoiceField(Field):
    def __init__(self, choices: Sequence[str]) -> None:
        super().__init__()
        self.box = QComboBox(
            sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon, minimumContentsLength=8
        )
        self.box.addItems(list(choices))
        self.box.setPlaceholderText("…")
        self.box.textActivated.connect(self.edited)
        guard_wheel(self.box)
        self.setLayout(row(self.box))

    def show_text(self, text: str) -> None:
        """An empty text stands for a choice that is not known yet."""
        if text and self.box.findText(text) < 0:
            self.box.addItem(text)
        self.box.setCurrentIndex(self.box.findText(text))


class FlagField(Field):
    def __init__(self) -> None:
        super().__init__()
        self.box = CheckBox()
        self.box.clicked.connect(lambda on: self.edited.emit(FLAG.show(on)))
        self.setLayout(row(self.box))

    def show_text(self, text: str) -> None:
        self.box.setChecked(text == "true")


def field_for(option: Option) -> Field:
    optional = ("auto",) if getattr(Settings(), option.name) is None else ()
    means_none = option.name in _NOT_CHOSEN or (
        option.group in ("Run", "Saving", "Recording") and option.name != "name"
    )
    is_number = option.kind.placeholder.partition("|")[0] in ("N", "X", "TIME", "SIZE")
    field = (
        FlagField()
        if option.kind is FLAG
        else ChoiceField(optional + option.kind.choices)
        if option.kind.choices
        else TextField("none" if means_none else "auto", UNITS.get(option.name, ""), is_number)
    )
    field.setToolTip(tip(explanation(option)))
    return field


class SliderField(Field):
    """A slider for round values, and a box for any value. Unless `live`, a drag takes effect when it ends."""

    def __init__(
        self, name: str, help: str, kind: Kind, steps: Sequence[float], live: bool = True, unit: str = ""
    ) -> None:
        super().__init__()
        self._kind, self._steps, self._live = kind, steps, live
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setMaximum(len(steps) - 1)
        self.slider.setPageStep(1)
        self.entry = TextField(unit=unit, is_number=True)
        self.entry.edit.setAlignment(Qt.AlignmentFlag.AlignRight)
        self.entry.setFixedWidth(self.fontMetrics().horizontalAdvance("888.88 KiB") + 8)
        self.slider.valueChanged.connect(self._moved)
        self.slider.sliderReleased.connect(self._commit)
        self.entry.edited.connect(self.edited)
        self.slider.setAccessibleName(name)
        guard_wheel(self.slider)
        self.setToolTip(tip(help))
        self.auto = CheckBox("Auto") if kind.placeholder.endswith("|auto") else None
        if self.auto:
            self.auto.setAccessibleName(f"{name}: auto")
            self.auto.clicked.connect(lambda on: self.edited.emit("auto" if on else self._text()))
        self.name = label(name)
        self.name.setFixedWidth(label_width(self))
        self.setLayout(row(self.name, (self.slider, 1), *filter(None, [self.auto]), self.entry, spacing=4))
        self._pending = False

    def _text(self) -> str:
        return self._kind.show(self._steps[self.slider.value()])

    def _moved(self) -> None:
        self._pending = True
        self.entry.edit.setText(self._text())
        if self._live or not self.slider.isSliderDown():
            self._throttler.throttle()

    @cached_property
    def _throttler(self) -> "QSignalThrottler":
        """Created on first use, because importing superqt would delay the window's first frame."""
        from superqt.utils import QSignalThrottler

        throttler = QSignalThrottler(QSignalThrottler.EmissionPolicy.Trailing, self)
        throttler.setTimeout(_DRAG_MS)
        throttler.triggered.connect(self._commit)
        return throttler

    def _commit(self) -> None:
        if self._pending:
            self._pending = False
            self.edited.emit(self._text())

    def show_text(self, text: str) -> None:
        if self._pending or self.slider.isSliderDown():
            return
        self.entry.show_text(text)
        if self.auto:
            self.auto.setChecked(text == "auto")
        if text not in ("auto", "default"):
            with suppress(ValueError):  # a parameter may be out of range until the engine has refused it
                self.show_position(self._kind.parse(text))

    def show_chosen(self, value: float, text: str) -> None:
        """Show the value that qmon or the source chose, as the placeholder of the empty box."""
        self.entry.edit.setPlaceholderText(text)
        if not (self._pending or self.slider.isSliderDown()):
            self.show_position(value)

    def show_position(self, value: float) -> None:
        nearest = min(
            range(len(self._steps)),
            key=lambda at: 0 if self._steps[at] == value else abs(self._steps[at] - min(value, 1e30)),
        )
        self.slider.blockSignals(True)
        self.slider.setValue(nearest)
        self.slider.blockSignals(False)


def decades(low: int, high: int) -> list[float]:
    """Round values from one power of ten to another."""
    steps = [
        float(f"{digits}e{power}") for power in range(low, high) for digits in (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7.5)
    ]
    return [*steps, math.pow(10, high)]
