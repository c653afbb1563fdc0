"""Sliders for a camera's exposure and gain."""

import numpy as np
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from qmon.gui.parts.fields import UNITS, SliderField, decades
from qmon.gui.parts.labels import explanation
from qmon.gui.parts.widgets import clear, column
from qmon.model.camera import CameraControls
from qmon.model.settings import OPTIONS, Settings

_GAIN_STEPS = 100


def _steps(controls: CameraControls) -> dict[str, list[float]]:
    """For each control that the camera has, round values within its range. Any other value can be typed."""
    steps = {}
    if controls.exposure_s is not None:
        low_s, high_s = controls.exposure_range_s or (0, 1)
        steps["exposure"] = [one for one in decades(-5, 1) if low_s <= one <= high_s] or [controls.exposure_s]
    if controls.gain is not None:
        low, high = controls.gain_range or (0, max(10, 2 * controls.gain))
        gains = np.linspace(low, high, _GAIN_STEPS + 1)
        if float(low).is_integer() and float(high).is_integer() and high - low >= 10:  # many take whole numbers only
            gains = np.unique(gains.round())
        steps["gain"] = np.clip(gains.round(2), low, high).tolist()
    return steps


class CameraPanel(QWidget):
    """Hidden unless the source is a camera that has such controls."""

    edited = Signal(str, str)  # an option and its text

    def __init__(self, spacing_px: int) -> None:
        super().__init__(visible=False)
        self.sliders: dict[str, SliderField] = {}
        self._steps: dict[str, list[float]] = {}
        self._box = column(spacing=spacing_px)
        self.setLayout(self._box)

    def show_camera(self, controls: CameraControls | None, wanted: Settings, in_force: Settings) -> None:
        """Shows what the camera says that it uses, or else a value that it has yet to take up."""
        controls = controls or CameraControls()
        steps = _steps(controls)
        if steps.keys() != self._steps.keys() or (controls.gain_range and steps != self._steps):
            self._make_sliders(steps)
        self.setVisible(bool(steps))
        used = {"exposure": controls.exposure_s, "gain": controls.gain}
        for name, slider in self.sliders.items():
            value = getattr(wanted, name)
            if value in (None, getattr(in_force, name)):
                value = used[name]
            slider.show_text(OPTIONS[name].kind.show(float(f"{value:.5g}")))

    def _make_sliders(self, steps: dict[str, list[float]]) -> None:
        clear(self._box)
        self._steps = steps
        self.sliders = {}
        for name, values in steps.items():
            option = OPTIONS[name]
            # Each change takes the camera a frame or two, so a drag takes effect when it ends.
            slider = SliderField(
                name.capitalize(), explanation(option), option.kind, values, False, UNITS.get(name, "")
            )
            slider.edited.connect(lambda text, name=name: self.edited.emit(name, text))
            self.sliders[name] = slider
            self._box.addWidget(slider)
