"""The top row: start and stop, record, the device, the source, presets and the pages."""

from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QMenu, QStyle, QStyleOptionComboBox, QTabBar, QWidget

from qmon.gui.controller import Controller
from qmon.gui.dialogs.source import SourceDialog, confirm_file, pick_file, with_source
from qmon.gui.panels.tuning import TEST_LOADS
from qmon.gui.parts.fields import guard_wheel
from qmon.gui.parts.save_button import SaveButton
from qmon.gui.parts.widgets import button, label, row, tip
from qmon.model.source_kinds import SIMULATOR, names_a_file
from qmon.storage.presets import presets

PAGES = {
    "Monitor": "The running pipeline (Ctrl+1).",
    "Doctor": "Measure how this device and its driver behave (Ctrl+2).",
    "Compare": "Measure whether one setting is faster than another (Ctrl+3).",
    "Tune": "Find settings that sustain the rate (Ctrl+4).",
    "Stations": "All your running stations, with problems first (Ctrl+5).",
}
_FILE, _OTHER = "Replay a file…", "Camera, pipe, network or card…"


class _Picker(QComboBox):
    """It gives up its width to the buttons, and a name that then does not fit ends in an ellipsis."""

    def __init__(self, help: str) -> None:
        super().__init__(minimumContentsLength=10)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setToolTip(tip(help))
        self.setMaximumWidth(320)
        guard_wheel(self)

    def initStyleOption(self, option: QStyleOptionComboBox) -> None:
        super().initStyleOption(option)
        field = QStyle.SubControl.SC_ComboBoxEditField
        room = self.style().subControlRect(QStyle.ComplexControl.CC_ComboBox, option, field, self)
        option.currentText = self.fontMetrics().elidedText(
            option.currentText, Qt.TextElideMode.ElideRight, room.width()
        )


class Toolbar(QWidget):
    toggled_run = Signal()
    toggled_recording = Signal()
    exported = Signal()
    preset_chosen = Signal(object)

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self.run = button(
            "Start",
            "Start or stop the run (F5). Stopping finishes the records in the ring; Abort discards them.",
            self.toggled_run.emit,
        )
        self.record = button(
            "Record timeline…",
            "Record the timing and the losses in a file that qmon can open later. This saves no data: use Save data "
            "for that. Starts a run if none is running (Ctrl+R).",
            self.toggled_recording.emit,
        )
        self.record.setCheckable(True)
        self.save = SaveButton(controller)
        self.device = _Picker("The OpenCL device. Choosing another starts a new run.")
        self.source = _Picker("Where the records come from.")
        self.device.activated.connect(self._choose_device)
        self.source.textActivated.connect(self._choose_source)
        self.presets = button("Presets", "Example settings that work on any device.", lambda: None)
        self.presets.setMenu(self._preset_menu())
        self.pages = QTabBar(drawBase=False, expanding=False, usesScrollButtons=False)
        for name, help in PAGES.items():
            self.pages.setTabToolTip(self.pages.addTab(name), help)
        export = button("Export…", "Save or copy a picture with a caption (Ctrl+E).", self.exported.emit)
        self.setLayout(
            row(
                self.run,
                self.save,
                self.record,
                label("Device"),
                (self.device, 11),
                label("Source"),
                (self.source, 8),
                self.presets,
                None,
                self.pages,
                export,
                margin=4,
            )
        )

    def _preset_menu(self) -> QMenu:
        """Real work comes first. Test loads and comparisons are one step further."""
        menu = QMenu(self, toolTipsVisible=True)
        tests = QMenu("Test loads", menu, toolTipsVisible=True)
        comparisons = QMenu("Comparisons", menu, toolTipsVisible=True)
        for preset in presets():
            place = menu
            if preset.a:
                place = comparisons
            elif preset.options.get("workload") in TEST_LOADS:
                place = tests
            action = place.addAction(preset.title)
            action.setToolTip(tip(preset.help))
            action.triggered.connect(lambda _, preset=preset: self.preset_chosen.emit(preset))
        menu.addSeparator()
        menu.addMenu(tests)
        menu.addMenu(comparisons)
        return menu

    def refresh(self) -> None:
        controller = self._controller
        session, settings, setup = controller.session, controller.settings, controller.watched.history.setup
        goes_back = controller.path and controller.last_station and controller.last_station.running
        idle = "Back to the run" if goes_back else "New run…" if controller.path else "Start"
        self.run.setText(idle if session is None else "Abort" if session.stopping else "Stop")
        self.run.setEnabled(controller.may_control and bool(session or not controller.experimenting))
        recording = session.state.recording if session and session.state else None
        self.record.setText("● Recording timeline" if recording else "Record timeline…")
        self.record.setChecked(recording is not None)
        self.record.setEnabled(self.run.isEnabled())
        for control in (self.device, self.source, self.presets):
            control.setEnabled(controller.may_control)
        in_use = (
            setup.device if setup and controller.path is None and setup.settings.device == settings.device else None
        )
        devices = [f"{one.index}: {one.name} ({one.kind})" for one in controller.devices]
        _fill(
            self.device,
            devices,
            in_use.index if in_use else int(settings.device or 0) if (settings.device or "").isdigit() else -1,
        )
        self.device.setPlaceholderText(settings.device or "automatic")
        name = (
            Path(settings.source).name
            if names_a_file(settings.source)
            else "standard input"
            if settings.source == "-"
            else settings.source
        )
        sources = [SIMULATOR.title, *([] if settings.source == "sim" else [name]), _FILE, _OTHER]
        _fill(self.source, sources, int(settings.source != "sim"))
        if controller.path:  # the settings of the next run must not be mistaken for those of the opened file
            for picker in (self.device, self.source):
                picker.setPlaceholderText("For a new run…")
                picker.setCurrentIndex(-1)

    def _choose_device(self, index: int) -> None:
        controller, setup = self._controller, self._controller.watched.history.setup
        if not (controller.session and setup and setup.device.index == index):
            controller.restart(replace(controller.settings, device=str(index)), "A change of device")

    def _choose_source(self, text: str) -> None:
        settings = present = self._controller.settings
        if text == SIMULATOR.title:
            settings = with_source(present, "sim")
        elif text == _FILE:
            settings = (confirm_file(self, present, name) if (name := pick_file(self)) else None) or present
        else:
            dialog = SourceDialog(self, present)
            settings = dialog.settings if dialog.exec() else present
            dialog.deleteLater()
        if settings != present or (self._controller.path and text == SIMULATOR.title):
            self._controller.restart(settings, "A change of source")
        self.refresh()


def _fill(box: QComboBox, texts: list[str], current: int) -> None:
    if texts != [box.itemText(at) for at in range(box.count())]:
        box.clear()
        box.addItems(texts)
    box.setCurrentIndex(current if current < len(texts) else -1)
