"""The main window, which assembles the panels and connects them to the controller."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module
from pathlib import Path

from PySide6.QtCore import QByteArray, QEvent, QSettings, Qt, Signal
from PySide6.QtGui import QCloseEvent, QIcon, QResizeEvent
from PySide6.QtWidgets import QApplication, QMainWindow, QStackedWidget

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.saving import current_saving
from qmon.client.link import Address
from qmon.client.views.opening import open_trace
from qmon.gui.captures import Captures
from qmon.gui.controller import Controller
from qmon.gui.dialogs.options_form import all_options_dialog
from qmon.gui.docks import LAYOUT_VERSION, Scrolling
from qmon.gui.file_actions import FileActions
from qmon.gui.menus import Menus
from qmon.gui.monitor import Monitor
from qmon.gui.pages.base import ExperimentPage
from qmon.gui.panels.advice import AdvicePanel
from qmon.gui.panels.experiments import ExperimentsPanel
from qmon.gui.panels.status_strip import StatusStrip
from qmon.gui.panels.tables import TablesPanel
from qmon.gui.panels.tuning import TuningPanel
from qmon.gui.parts import widgets
from qmon.gui.parts.labels import title, with_labels
from qmon.gui.parts.notice_bar import NoticeBar
from qmon.gui.parts.theme import THEMES, apply_theme, load_theme, tab_style
from qmon.gui.parts.widgets import column, holding, label, row, sized, tool, yielding
from qmon.gui.pictures import WindowPictures
from qmon.gui.side_by_side import SideBySide
from qmon.gui.stations.overview import Overview
from qmon.gui.timeline.past import camera_as_set, past_explanation, past_status, settings_time_ns
from qmon.gui.toolbar import PAGES, Toolbar
from qmon.gui.wall import WallSwitch
from qmon.model.files import RESOURCES
from qmon.model.processing import CameraChanged
from qmon.model.settings import OPTIONS, Settings
from qmon.storage.presets import Preset

FIRST_SIZE = (1366, 720)
_STATUS_S = 0.2
_BEEP_S = 5


class Window(QMainWindow):
    closed = Signal()

    def __init__(self, settings: Settings, memory: QSettings | None = None, theme: str | None = None) -> None:
        """`memory` stores the layout between sessions."""
        super().__init__()
        self.setWindowIcon(QIcon(str(RESOURCES / "qmon.svg")))
        self._memory = memory if memory is None or int(str(memory.value("version", 1))) <= LAYOUT_VERSION else None
        remembered = str(self._memory.value("theme", "")) if self._memory else ""
        self.theme_name = theme or (remembered if remembered in THEMES else THEMES[0])
        self.theme = load_theme(self.theme_name)
        apply_theme(self.theme)
        self.controller = Controller(
            settings,
            lambda question, agree: widgets.ask(self, question, agree),
            lambda question, choices: widgets.choose(self, question, choices),
        )
        self.pages: dict[str, ExperimentPage] = {}
        self.pair: SideBySide | None = None
        self._overview: Overview | None = None
        self.closes_unasked = False
        self._status_s = self._beep_s = 0.0
        self._losses = 0
        self._message = ""
        self._plan_notices: tuple[str, ...] = ()  # each holds only for as long as the plan has it
        self._triggered_ns: int | None = None
        self._captures = Captures(self.controller, self)
        self._lay_out()
        pictures = WindowPictures(self.stack, self.monitor, self._showing_past)
        self.files = FileActions(self, self.controller, pictures, self._captures)
        self.menus = Menus(self, self.controller, self.files, self.toolbar, self.monitor)
        self.beep = self.menus.beep
        self.view_only = self.menus.view_only
        chrome = [self.menuBar(), self.toolbar, self.strip, self._foot]
        self.full_screen = WallSwitch(self.stack, self.monitor, self.controller, chrome)
        self._connect()
        self.resize(*FIRST_SIZE)
        self._recall()
        self._show_settings()

    def _lay_out(self) -> None:
        self.toolbar, self.strip, self.notice = Toolbar(self.controller), StatusStrip(), NoticeBar()
        self.notice.set_theme(self.theme)
        self.toolbar.pages.setStyleSheet(tab_style(self.theme))
        self.monitor = Monitor(self.controller.watched, self.theme)
        self.tuning, self.advice = TuningPanel(self.controller.workload_spec), AdvicePanel()
        self.experiments = ExperimentsPanel()
        self.monitor.add_panel("tuning", Scrolling(self.tuning))
        self.monitor.add_panel("experiments", Scrolling(self.experiments))
        self.tables = TablesPanel(self.controller, self._captures)
        self.monitor.add_panel("tables", self.tables)
        self.monitor.add_panel("advice", self.advice)
        self.monitor.reset()
        self.stack = QStackedWidget()
        self.stack.addWidget(self.monitor)
        self.message = yielding(label(faint=True))
        self.message.setContentsMargins(8, 0, 8, 2)
        self.undo = tool(
            "Undo the advice", "Restore the settings from before the last advice (Ctrl+Z).", self.controller.undo
        )
        self.undo.setFixedHeight(self.message.sizeHint().height() + 2)
        self.message.setFixedHeight(self.undo.height())
        self._foot = holding(row((self.message, 1), self.undo))
        self.setCentralWidget(
            holding(column(self.toolbar, self.strip, (self.stack, 1), self.notice, self._foot, spacing=1))
        )
        self.monitor.panel.timeline.setFocus()

    def _connect(self) -> None:
        controller = self.controller
        controller.replaced.connect(self._show_watched)
        controller.changed.connect(self._show_settings)
        controller.updated.connect(self._show_progress)
        controller.revised.connect(self._show_revised)
        controller.left.connect(self.close)
        controller.failed.connect(self.notice.show_text)
        controller.noticed.connect(self._show_message)
        self.toolbar.toggled_run.connect(self.toggle_run)
        self.toolbar.toggled_recording.connect(self.files.toggle_recording)
        self.toolbar.exported.connect(self.files.export_picture)
        self.toolbar.preset_chosen.connect(self.use_preset)
        self.toolbar.pages.currentChanged.connect(self._show_page)
        self.toolbar.pages.tabBarClicked.connect(self._show_page)
        self.menus.options_wanted.connect(self.edit_options)
        self.menus.note_wanted.connect(self.begin_note)
        self.menus.other_theme_wanted.connect(lambda: self.set_theme(THEMES[1 - THEMES.index(self.theme_name)]))
        self.files.pair_chosen.connect(lambda left, right: self.files.guarded(lambda: self.show_pair(left, right)))
        self.strip.acknowledged.connect(controller.acknowledge)
        self.strip.acknowledged.connect(self._show_status)
        self.strip.restarted.connect(controller.start)
        self.tuning.edited.connect(controller.edit)
        self.tuning.reloaded.connect(controller.reload_workload)
        self.experiments.edited.connect(controller.edit)
        self.advice.applied.connect(controller.take_advice)
        self.experiments.dismissed.connect(self.monitor.docks["experiments"].close)
        self.monitor.top.cycle_chosen.connect(lambda kernel: self.files.use_cycle(kernel))
        self.monitor.events.noted.connect(self._add_note)
        data = self.monitor.data
        data.viewport_changed.connect(controller.show_previews)
        data.edited.connect(controller.edit)
        data.tuned.connect(self._retune)
        data.keep_wanted.connect(lambda formula: self.toolbar.save.ask(keep=formula))
        data.refused.connect(controller.failed)
        data.saved.connect(lambda viewer: self.files.save_plot(viewer))
        data.copied.connect(lambda viewer: self.files.copy_plot(viewer))

    def _retune(self, parameter: str) -> None:
        """A save goes on in a new file after each retune, so during one a drag takes effect only when it ends."""
        session = self.controller.session
        is_saving = session is not None and current_saving(session.history)
        if not is_saving or QApplication.mouseButtons() == Qt.MouseButton.NoButton:
            self.controller.edit("param", parameter)

    def _show_watched(self) -> None:
        controller = self.controller
        self._losses, self.files.note = controller.watched.history.account.troubles, ""
        attached_later = controller.station and not controller.station.launch
        self._triggered_ns = controller.state.triggered_ns if controller.state and attached_later else None
        self.notice.show_text("")
        self._show_message("")
        self.monitor.set_watched(controller.watched)
        for name in ("tuning", "experiments", "tables"):
            self.monitor.set_available(name, controller.path is None)
        self._show_advice()
        if controller.watched.history.observed:
            self.monitor.docks["waits"].raise_()  # another program's trace has hardly any events
        if controller.path:
            self.toolbar.pages.setCurrentIndex(0)
            self._show_page(0)

    def _show_advice(self) -> None:
        """Advice takes room only when there is some. For another program, the reason for none is the answer."""
        watched = self.controller.watched
        assessment = watched.assessment
        self.advice.refresh(assessment, can_apply=self.controller.path is None)
        self.monitor.set_available(
            "advice", bool(assessment.advice or (watched.history.observed and assessment.outlook))
        )
        self.undo.setVisible(bool(self.controller.undo_steps) and self.controller.may_control)

    def _show_revised(self) -> None:
        self._show_settings()
        self.monitor.refresh(everything=True)

    def _show_settings(self) -> None:
        controller = self.controller
        self.toolbar.refresh()
        history = controller.watched.history
        setup = history.setup
        adjusted = history.latest_event(CameraChanged)
        camera = adjusted.controls if adjusted else None
        self.tuning.show_settings(controller.settings, None if controller.path else setup, camera)
        self.experiments.show_settings(controller.settings)
        outdated = {*self._plan_notices} - {*(setup.plan.notices if setup else ())}
        self._plan_notices = setup.plan.notices if setup else ()
        self._show_message("" if self._message in outdated else self._message)
        self.monitor.data.set_editable(controller.path is None and controller.may_control)
        if setup:
            self.monitor.data.show_settings(setup.settings if controller.path else controller.settings, setup)
        for panel in (self.tuning, self.experiments, self.advice, self.monitor.events.note):
            panel.setEnabled(controller.may_control)
        self._show_status()
        if controller.watched.history.finished:
            self.monitor.refresh(everything=True)

    def _show_progress(self) -> None:
        watched = self.controller.watched
        self.monitor.refresh(everything=watched.history.finished is not None)
        if time.monotonic() - self._status_s > _STATUS_S or watched.history.finished:
            self._show_status()
        if (state := self.controller.state) and state.triggered_ns != self._triggered_ns:
            self._triggered_ns = state.triggered_ns
            if state.triggered_ns is not None and not state.settings.trigger_folder and self.monitor.panel.view.follows:
                self.monitor.panel.jump(state.triggered_ns)
                self._show_message("The trigger has frozen the timeline. Press Space to resume and re-arm it.")

    def _show_status(self) -> None:
        controller, self._status_s = self.controller, time.monotonic()
        status, history, path = controller.status(), controller.watched.history, controller.path
        name = str(controller.station.address) if controller.station else ""
        shown_name = name if controller.may_control else f"{name} · view only"
        self.strip.show_status(status, history, self.theme, path, shown_name)
        self._show_advice()
        self.tuning.show_batch_in_use(history)
        self.setWindowTitle(
            " – ".join(filter(None, [status.state, path.name if path else history.title, name, "qmon"]))
        )
        if history.account.troubles > self._losses and controller.session and self._status_s - self._beep_s > _BEEP_S:
            self._beep_s = self._status_s
            QApplication.alert(self)
            if self.beep.isChecked():
                QApplication.beep()
        self._losses = history.account.troubles

    def _show_message(self, text: str) -> None:
        """While the engine prepares a change, which can take seconds, that is shown instead."""
        self._message, settings = text, self.controller.settings
        pending = [f"{title(OPTIONS[name])} {settings.text(name)}".strip() for name in self.controller.pending_options]
        self.message.setText(f"Applying the change: {', '.join(pending)}…" if pending else with_labels(text))

    @contextmanager
    def _showing_past(self) -> Iterator[None]:
        """If the timeline shows an earlier time, so do the status strip and the settings, for a picture."""
        controller = self.controller
        view = self.monitor.panel.view
        history = controller.watched.history
        status = past_status(history, view, controller.status())
        if status and (setup := history.setup_at(settings_time_ns(history, view))):
            self.strip.show_status(status, history, self.theme, controller.path, is_past=True)
            self.tuning.show_settings(setup.settings, setup, camera_as_set(setup))
            self.experiments.show_settings(setup.settings)
            outlook = f"Advice is not kept for earlier times. {past_explanation(history, view)}"
            self.advice.refresh(Assessment(outlook=outlook), can_apply=False)
            QApplication.sendPostedEvents(None, QEvent.Type.LayoutRequest)
        try:
            yield
        finally:
            self._show_settings()

    def resizeEvent(self, event: QResizeEvent) -> None:
        """On a large screen the status and the trends grow with the window, to stay readable across a room."""
        super().resizeEvent(event)
        scale = min(self.width() / FIRST_SIZE[0], self.height() / FIRST_SIZE[1])
        self.strip.set_scale(scale, scale)
        self.monitor.trends.canvas.setFont(sized(self.font(), max(1, (1 + scale) / 2)))

    def page(self, name: str) -> ExperimentPage:
        """Pages are built on first use, to keep startup fast."""
        if name not in self.pages:
            make: Callable[..., ExperimentPage] = getattr(
                import_module(f"qmon.gui.pages.{name.lower()}"), f"{name}Page"
            )
            self.pages[name] = make(self.controller, self.theme)
            self.stack.addWidget(self.pages[name])
        return self.pages[name]

    def overview(self) -> Overview:
        if self._overview is None:
            self._overview = Overview(self.theme)
            self._overview.picked.connect(self._visit)
            self.stack.addWidget(self._overview)
        return self._overview

    def _visit(self, address: Address) -> None:
        self.controller.attach(address)
        self.show_page("Monitor")

    def show_others(self, names: list[str], instead: bool) -> None:
        """Mention the stations that were already running, or show them `instead` of a new run."""
        if instead:
            self.show_page("Stations")
            self._show_message("No new run was started, because these stations are running. Press Start for one.")
        elif not self.notice.isVisibleTo(self):
            self.notice.show_text(f"Also running on this computer: {', '.join(names)}. See Stations (Ctrl+5).")

    def show_page(self, name: str) -> None:
        self.show()  # size the panels now; they would be stretched if the monitor were first shown later
        self.toolbar.pages.setCurrentIndex(list(PAGES).index(name))

    def _show_page(self, index: int) -> None:
        name = list(PAGES)[index]
        self.full_screen.hide_wall()
        page = self.monitor if index <= 0 else self.overview() if name == "Stations" else self.page(name)
        self.stack.setCurrentWidget(page)
        self.strip.setVisible(name != "Stations")
        self.monitor.refresh(everything=index == 0)
        self.full_screen.follow_window()

    def show_pair(self, left: Path, right: Path) -> None:
        with ExitStack() as opened:
            runs = opened.enter_context(closing(open_trace(left))), opened.enter_context(closing(open_trace(right)))
            opened.pop_all()
        self._close_pair()
        self.full_screen.hide_wall()
        self.pair = SideBySide((left.name, right.name), runs, self.theme)
        self.pair.setContentsMargins(8, 8, 8, 8)
        self.stack.setCurrentIndex(self.stack.addWidget(self.pair))
        self.strip.setVisible(self.controller.session is not None)

    def _close_pair(self) -> None:
        if self.pair is not None:
            for run in self.pair.runs:
                run.close()
            self.stack.removeWidget(self.pair)
            self.pair.deleteLater()
        self.pair = None

    def toggle_run(self) -> None:
        if self.controller.session:
            self.controller.stop()
        else:
            self.controller.start()

    def use_preset(self, preset: Preset) -> None:
        self.show_page("Compare" if preset.a else "Monitor")
        if preset.a:
            self.page("Compare").run_preset(preset)  # type: ignore[attr-defined]
        else:
            self.controller.restart(preset.settings(self.controller.settings), "A preset")

    def edit_options(self, group: str = "Source") -> None:
        dialog = all_options_dialog(self, self.controller.settings, group)
        if dialog.exec():
            self.controller.apply(dialog.settings)
        dialog.deleteLater()

    def begin_note(self) -> None:
        self.monitor.docks["events"].bring_forward()
        self.monitor.events.note.setFocus()

    def _add_note(self, text: str) -> None:
        self.files.note = text
        self.controller.note(text)
        self.monitor.refresh(everything=True)
        self.monitor.panel.timeline.setFocus()

    def set_theme(self, name: str) -> None:
        self.theme_name, self.theme = name, load_theme(name)
        apply_theme(self.theme)
        self.monitor.set_theme(self.theme)
        self.notice.set_theme(self.theme)
        self.toolbar.pages.setStyleSheet(tab_style(self.theme))
        for page in self.pages.values():
            page.set_theme(self.theme)
        if self._overview:
            self._overview.theme = self.theme
        if self.pair:
            self.pair.set_theme(self.theme)
        self._show_status()

    def _recall(self) -> None:
        if memory := self._memory:
            if isinstance(geometry := memory.value("geometry"), QByteArray):
                self.restoreGeometry(geometry)
            self.monitor.recall(memory)
            self.beep.setChecked(memory.value("beep") in (True, "true"))
            self.monitor.trends.latency.setChecked(memory.value("latency") in (True, "true"))
            if memory.value("buffers") in (True, "true"):
                self.monitor.panel.toggle_buffers()

    def _remember(self) -> None:
        if memory := self._memory:
            values = {"theme": self.theme_name, "geometry": self.saveGeometry()}
            values |= {"beep": self.beep.isChecked(), "buffers": self.monitor.panel.view.shows_buffers}
            values["latency"] = self.monitor.trends.latency.isChecked()
            if self.controller.path is None:  # an opened file hides some panels
                self.monitor.remember(memory)
            for name, value in values.items():
                memory.setValue(name, value)

    def closeEvent(self, event: QCloseEvent) -> None:
        visits = self.controller.visits
        if not visits.left:
            visits.leave(not self.closes_unasked, self.controller.may_control)
        if not visits.left:
            if visits.leaving:
                self._show_message("Finishing the records in the ring. Close the window again to abort them.")
            event.ignore()
            return
        self._remember()
        self.hide()
        self.monitor.hide_floating()
        for background in (self.files.background, *(page.background for page in self.pages.values())):
            background.close()
        self._close_pair()
        if self._overview:
            self._overview.close_links()
        self.controller.close()
        self.closed.emit()
