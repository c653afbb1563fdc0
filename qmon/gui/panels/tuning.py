"""The controls that an operator uses daily."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QFileDialog, QFrame, QLabel, QMenu, QWidget

from qmon.analysis.history.history import History
from qmon.gui.panels.camera import CameraPanel
from qmon.gui.parts.fields import UNITS, ChoiceField, Field, SliderField, decades, field_for, label_width
from qmon.gui.parts.labels import explanation, title
from qmon.gui.parts.widgets import clear, column, label, row, tip, tool
from qmon.model.camera import CameraControls
from qmon.model.messages import Setup
from qmon.model.plan import Parameter
from qmon.model.settings import AUTO, LIVE_OPTIONS, MAX_RATE, OPTIONS, SOURCE_OPTIONS, Settings, number
from qmon.model.source_kinds import kind_named
from qmon.model.units import exact_number, format_bytes, format_ns, format_rate
from qmon.workloads.file import BUILT_IN, Spec

TEST_LOADS = ("copy", "busy", "chain", "mixed")  # these compute nothing of use
_TEST_LOAD = "A test load…"
_OWN_FILE = "Your own file…"
_RUN_IDENTITY = SOURCE_OPTIONS - LIVE_OPTIONS  # if these differ, the last setup does not apply
_SIZING = {"buffers", "batch", "rate", "record_size", "fill", "workload"}
_SPACING_PX = 3
_MAX_SPACING_PX = 24
_TIGHT_HEIGHT_PX = 640
_RECENT_CHAINS = 200
_WIDE_RANGE = 1000
_POWERS_AND_BETWEEN = (24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768)
_STEPS: dict[str, list[float]] = {
    "queues": [*range(1, 17)],
    "buffers": [*range(1, 9), 10, 12, 16, 20, *_POWERS_AND_BETWEEN, *(1 << power for power in range(10, 15))],
    "batch": [1 << power for power in range(17)],
    "rate": [*decades(0, 6), MAX_RATE],
    "record_size": [1 << power for power in range(10, 29)],
    "kernel_time": decades(-5, 0),
}


class TuningPanel(QWidget):
    edited = Signal(str, str)  # an option and its text
    reloaded = Signal()

    def __init__(self, workload_spec: Callable[[], Spec | None]) -> None:
        super().__init__()
        self._workload_spec = workload_spec
        self.sliders = {
            name: SliderField(
                title(OPTIONS[name]),
                explanation(OPTIONS[name]),
                OPTIONS[name].kind,
                steps,
                name in LIVE_OPTIONS,
                UNITS.get(name, ""),
            )
            for name, steps in _STEPS.items()
        }
        self.workload = ChoiceField([*(name for name in BUILT_IN if name not in TEST_LOADS), _OWN_FILE, _TEST_LOAD])
        self.workload.edited.connect(self._choose_workload)
        self.reload = tool(
            "Reload",
            "Reload the workload's files. If they contain an error, the run continues unchanged (F6).",
            self.reloaded.emit,
        )
        self.fields: dict[str, Field] = {**self.sliders, "on_overrun": field_for(OPTIONS["on_overrun"])}
        for name, field in self.fields.items():
            field.edited.connect(lambda text, name=name: self.edited.emit(name, text))
        self.camera = CameraPanel(_SPACING_PX)
        self.camera.edited.connect(self.edited)
        self.parameters: dict[str, SliderField] = {}
        self._declared: Mapping[str, Parameter] = {}
        self._parameter_box = column(spacing=_SPACING_PX)
        self.consequences = label(faint=True, wraps=True)
        self.consequences.setToolTip(
            tip("The deadline is how long a complete record may take before its buffer is needed again.")
        )
        self.setLayout(
            column(
                *self.sliders.values(),
                row(self._name("On overrun"), (self.fields["on_overrun"], 1), spacing=4),
                self.consequences,
                QFrame(frameShape=QFrame.Shape.HLine, frameShadow=QFrame.Shadow.Sunken),
                self.camera,
                row(self._name("Workload"), (self.workload, 1), self.reload, spacing=4),
                self._parameter_box,
                None,
                margin=6,
                spacing=_SPACING_PX,
            )
        )
        self._settings = Settings()

    def resizeEvent(self, event: QResizeEvent) -> None:
        """In a tall window the rows move apart."""
        spacing_px = min(max(_SPACING_PX, (self.window().height() - _TIGHT_HEIGHT_PX) // 28), _MAX_SPACING_PX)
        for layout in (self.layout(), self._parameter_box, self.camera.layout()):
            if layout:
                layout.setSpacing(spacing_px)

    def _name(self, text: str) -> QLabel:
        name = label(text)
        name.setFixedWidth(label_width(self))
        return name

    def _offer_test_loads(self) -> None:
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        for name in TEST_LOADS:
            menu.addAction(name, partial(self.edited.emit, "workload", name))
        menu.popup(self.workload.mapToGlobal(self.workload.rect().bottomLeft()))

    def _choose_workload(self, text: str) -> None:
        if text == _TEST_LOAD:
            self.workload.show_text(Path(self._settings.workload).name)
            self._offer_test_loads()
            return
        if text == _OWN_FILE:
            text = QFileDialog.getOpenFileName(self, "Open a workload", "", "Workloads (*.toml)")[0]
        elif text not in BUILT_IN:
            text = self.workload.box.currentData() or text
        self.edited.emit("workload", text or self._settings.workload)

    def show_settings(self, settings: Settings, setup: Setup | None, camera: CameraControls | None = None) -> None:
        """`camera` is what the camera uses, if that has changed since the start."""
        self._settings = settings
        if setup:
            settings = setup.with_sizes(settings)
            setup = replace(setup, settings=setup.resolved)
        own = settings.workload not in BUILT_IN
        self.workload.show_text(Path(settings.workload).name if own else settings.workload)
        self.workload.box.setItemData(self.workload.box.currentIndex(), settings.workload)
        self.reload.setVisible(own)
        for name, field in self.fields.items():
            field.show_text(settings.text(name))
        if setup is not None and _RUN_IDENTITY.intersection(settings.differences(setup.settings)):
            setup = None
        plan = setup.plan if setup and setup.settings.workload == settings.workload else None
        rate = self.sliders["rate"]
        for field in self.sliders.values():
            field.entry.edit.setPlaceholderText("auto")
        self.workload.setToolTip(tip(f"{plan.description if plan else ''} {explanation(OPTIONS['workload'])}".strip()))
        if settings.on_overrun is None:
            self.fields["on_overrun"].show_text(setup.policy if setup else "")
        camera = (camera or setup.source.camera) if setup else None
        self.camera.show_camera(camera, settings, setup.settings if setup else settings)
        rate.setVisible(camera is None)  # the exposure sets it
        rate.setEnabled(setup is None or setup.source.kind != "LIVE")
        if setup and setup.rate and setup.settings.rate is None and settings.rate is None:
            rate.show_chosen(setup.rate, "max" if setup.rate == MAX_RATE else format_rate(setup.rate))
        self._show_ring(settings, setup)
        declaring = plan or self._workload_spec()  # a parameter may be why the run did not start
        # Until the workload is planned, a mention in its file stands for a use.
        self.sliders["kernel_time"].setVisible("kernel_time" in (plan.uses if plan else repr(declaring)))
        self._show_parameters(settings, declaring.parameters if declaring else {})
        self.consequences.setText(_consequences(settings, setup))

    def _show_ring(self, settings: Settings, setup: Setup | None) -> None:
        buffers = self.sliders["buffers"]
        is_shared = kind_named(settings.source).owns_ring  # then the writer's slots are the ring
        buffers.setEnabled(not is_shared)
        if setup and (is_shared or settings.buffers == setup.settings.buffers == AUTO):
            buffers.entry.show_text("auto")
            buffers.show_chosen(setup.buffers, f"{setup.buffers:,}")
        size = self.sliders["record_size"]
        is_given = is_shared or bool(setup and (setup.source.shape or setup.source.record_frames))
        size.setEnabled(not is_given)
        if setup and is_given:
            size.entry.show_text("auto")
            size.show_chosen(setup.record_bytes, format_bytes(setup.record_bytes))

    def show_batch_in_use(self, history: History) -> None:
        """An automatic batch differs from chain to chain, so the slider shows the usual one of late."""
        setup = history.setup
        batch = self.sliders["batch"]
        if setup and setup.chain_records and batch.auto and batch.auto.isChecked():
            counts = history.detail.fills.rows["count"][-_RECENT_CHAINS:]
            usual = round(float(np.median(counts))) if len(counts) else 1
            batch.show_chosen(usual, f"{usual:,}")

    def _show_parameters(self, settings: Settings, declared: Mapping[str, Parameter]) -> None:
        if declared != self._declared:
            clear(self._parameter_box)
            self._declared, self.parameters = declared, {}
            for name, one in declared.items():
                field = SliderField(
                    one.label or name,
                    f"{one.help or 'A parameter of the workload.'} On the command line: --param {name}=X",
                    number(one.min, one.max),
                    _steps(one),
                )
                field.edited.connect(lambda text, name=name: self.edited.emit("param", f"{name}={text}"))
                self.parameters[name] = field
                self._parameter_box.addWidget(field)
            names = [field.name for field in self.parameters.values()]
            widest_px = max((name.sizeHint().width() + 2 for name in names), default=0)
            for one_name in names:
                one_name.setFixedWidth(min(max(label_width(self), widest_px), 2 * label_width(self)))
        for name, field in self.parameters.items():
            field.show_text(exact_number(dict(settings.param).get(name, declared[name].default)))


def _steps(parameter: Parameter) -> list[float]:
    """Evenly spaced slider steps, or logarithmic ones for a wide range that includes small values."""
    low, high = parameter.min, parameter.max
    steps = np.linspace(low, high, 101)
    if high - low >= _WIDE_RANGE and low <= 1 <= high:
        sizes = np.array(decades(0, math.ceil(math.log10(max(-low, high)))))
        steps = np.unique(np.clip([*-sizes, 0, *sizes], low, high))
    return np.unique(steps.round()).tolist() if parameter.whole else [float(f"{step:.6g}") for step in steps]


def _consequences(settings: Settings, setup: Setup | None) -> str:
    """The deadline and the memory of the running setup. They are left blank until changed settings take effect."""
    output = f"\nResults go to {Path(settings.output).name}" if settings.output else ""
    if setup is None or _SIZING.intersection(settings.differences(setup.settings)):
        return f"Deadline: …\nMemory: …{output}"
    memory = f"Memory: {format_bytes(setup.device_bytes)} device, {format_bytes(setup.host_bytes)} host{output}"
    if (deadline_ns := setup.deadline_ns) is None:
        return f"{'No deadline at this rate' if setup.rate else 'Deadline: set by the source'}\n{memory}"
    if setup.intake_ns:
        intake = format_ns(setup.intake_at(setup.period_ns))
        return f"Deadline: {format_ns(deadline_ns)}, with {intake} in the intake\n{memory}"
    return f"Deadline: {format_ns(deadline_ns)} (period {format_ns(setup.period_ns)})\n{memory}"
