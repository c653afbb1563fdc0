from contextlib import closing

import psutil
import pytest
from PySide6.QtCore import QSettings, Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QAbstractButton, QApplication, QComboBox, QFileDialog, QLineEdit, QSlider

from qmon.client.views.opening import open_trace
from qmon.gui import file_actions
from qmon.gui.dialogs.options_form import all_options_dialog
from qmon.model.settings import OPTIONS
from qmon.storage.presets import find_preset
from tests.stations import children


def history(window):
    return window.controller.watched.history


def running(window):
    return history(window).setup.settings


def type_into(qtbot, box, text):
    box.selectAll()
    qtbot.keyClicks(box, text)
    qtbot.keyClick(box, Qt.Key.Key_Return)


def log(window):
    events = window.monitor.events.list
    items = map(events.item, range(events.count()))
    return [f"{item.text()} {item.data(Qt.ItemDataRole.AccessibleDescriptionRole)}" for item in items]


def test_an_operator_sees_an_overrun_cures_it_and_acknowledges_it(open_window, qtbot, wait):
    window = open_window(buffers=1, rate=50)
    wait(lambda: window.strip.state.text() == "OVERRUN" and "Overrun: " in "".join(log(window)))
    type_into(qtbot, window.tuning.sliders["buffers"].entry.edit, "1024")
    wait(lambda: running(window).buffers == 1024 and "Buffers 1 → 1024" in "".join(log(window)))
    assert "Deadline: 20.5 s" in window.tuning.consequences.text()
    assert window.strip.state.text() == "OVERRUN"
    wait(lambda: history(window).now_ns > history(window).setups[-1][0] + 2e8)
    window.strip.acknowledge.click()
    wait(lambda: window.strip.state.text() == "KEEPING UP")
    assert window.strip.values["records lost"].text() == f"{history(window).totals.ledger.lost:,}" != "0"
    assert "SIMULATED" in window.strip.source.text()
    events = window.monitor.events.list
    events.itemClicked.emit(events.findItems("Overrun: ", Qt.MatchFlag.MatchContains)[-1])
    view = window.monitor.panel.view
    assert not view.follows and view.start_ns < history(window).episodes.all[0].start_ns < view.end_ns
    assert len(window.monitor.data.viewers[0].snapshot.previews) > 3


def test_typed_values_and_refusals(open_window, qtbot, wait):
    window = open_window(workload="busy", kernel_time="100us")
    boxes = {name: field.entry.edit for name, field in window.tuning.sliders.items()}
    type_into(qtbot, boxes["kernel_time"], "0.2")
    wait(lambda: running(window).kernel_time == 0.0002)
    type_into(qtbot, boxes["queues"], "<b>")
    assert "“Queues” cannot be '<b>'" in window.notice.words.toPlainText() and boxes["queues"].text() == "2"
    type_into(qtbot, boxes["batch"], "65536")
    wait(lambda: "refused" in window.notice.words.toPlainText())
    assert boxes["batch"].text() == "1" and window.controller.state.run == 1
    type_into(qtbot, boxes["record_size"], "8k")
    wait(lambda: history(window).setup and history(window).setup.record_bytes == 8192)
    assert window.controller.state.run == 2 and running(window).kernel_time == 0.0002


def test_a_workloads_parameters_become_sliders_and_experiments_apply_live(open_window, wait):
    window = open_window(workload="chain", kernel_time="100us")
    window.tuning.parameters["share"].slider.setValue(99)
    window.experiments.fields["submit"].box.textActivated.emit("pre-armed")
    wait(lambda: (running(window).param, running(window).submit) == ((("share", 100),), "pre-armed"))
    window.tuning.workload.box.textActivated.emit("copy")
    wait(lambda: running(window).workload == "copy" and not window.tuning.parameters)


def test_advice_is_applied_and_undone(open_window, wait):
    window = open_window(buffers=1, rate=20, workload="copy")
    card = window.advice.cards[0]
    wait(lambda: card.apply.isVisible() and "buffers" in card.advice.options)
    card.apply.click()
    wait(lambda: running(window).buffers > 1)
    wait(window.undo.isVisible)
    window.undo.click()
    wait(lambda: running(window).buffers == 1)


@pytest.mark.own_processes
def test_a_dead_engine_is_reported_keeps_its_history_and_restarts(open_window, wait):
    window = open_window()
    children(psutil.Process(window.controller.state.pid))[0].kill()
    wait(lambda: window.strip.state.text() == "FAILED")
    assert "The engine died" in window.notice.words.toPlainText()
    window.monitor.panel.timeline.grab()
    assert window.monitor.panel.timeline.scene.bars
    window.strip.restart.click()
    wait(lambda: window.controller.session and history(window).totals.ledger.processed)
    assert not window.notice.isVisible()


def test_whatever_would_disturb_a_live_acquisition_asks_first(open_window, wait, questions, silent_source):
    window = open_window(source=silent_source, running=False)
    window.toolbar.run.click()
    wait(lambda: window.strip.state.text() == "NO DATA")
    session = window.controller.session
    for name in ("Doctor", "Compare", "Tune"):
        window.page(name).run_button.click()
    window.use_preset(find_preset("overloaded"))
    window.toolbar.device.activated.emit(len(window.controller.devices))
    window.close()
    assert len(questions) == 6 and all("live acquisition" in question for question in questions)
    assert window.isVisible() and window.controller.session is session and not session.stopping
    questions.agree = True
    window.use_preset(find_preset("overloaded"))
    wait(lambda: history(window).title.startswith("SIMULATED"))


def test_an_existing_output_file_is_replaced_only_with_consent(open_window, questions, tmp_path):
    (tmp_path / "out.bin").write_text("precious")
    window = open_window(output=tmp_path / "out.bin", running=False)
    window.toolbar.run.click()
    assert "out.bin" in questions[0] and window.controller.session is None
    assert (tmp_path / "out.bin").read_text() == "precious"


def test_settings_load_and_a_command_in_them_is_asked_about(open_window, monkeypatch, tmp_path):
    window, asked = open_window(running=False), []
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(tmp_path / "s.toml"), ""))
    monkeypatch.setattr(file_actions, "ask", lambda parent, question, agree: asked.append(question))
    for text in ("queues = 7", 'source = "cmd:mkdir ran"', "queues = 70"):
        (tmp_path / "s.toml").write_text(text)
        window.files.load_settings()
    assert (window.tuning.sliders["queues"].entry.edit.text(), window.controller.settings.source) == ("7", "sim")
    assert "mkdir ran" in asked[0] and "s.toml: queues cannot be" in window.notice.words.toPlainText()


@pytest.mark.parametrize("whole_window", [False, True])
def test_pictures_in_every_format_carry_the_caption(open_window, qtbot, wait, tmp_path, whole_window):
    window = open_window()
    type_into(qtbot, window.monitor.events.note, "cable <2> & lid")
    for suffix in ("svg", "pdf", "png"):
        window.files.save_picture(tmp_path / f"p.{suffix}", whole_window)
    wait(lambda: not window.files.background.busy)
    window.files.copy(whole_window)
    svg, png = (tmp_path / "p.svg").read_text(), QImage(str(tmp_path / "p.png"))
    assert all(
        part in svg
        for part in (
            "SIMULATED",
            history(window).setup.device.driver,
            "buffers 512",
            "cable &lt;2&gt; &amp; lid",
            "Queue 1",
        )
    )
    assert "cable <2> & lid" in png.text("Description") and png.width() >= 2200
    assert (tmp_path / "p.pdf").read_bytes().startswith(b"%PDF") and (tmp_path / "p.pdf").stat().st_size > 5000
    assert QApplication.clipboard().image().width() == png.width()


def test_the_record_button_and_opening_what_it_wrote(open_window, wait, monkeypatch, tmp_path):
    window = open_window()
    monkeypatch.setattr(
        file_actions,
        "name_to_save",
        lambda parent, title, stem, formats: tmp_path / f"a.{next(iter(formats.values()))}",
    )
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(tmp_path / "a.qmon"), ""))
    window.toolbar.record.click()
    wait(lambda: "Recording" in window.toolbar.record.text())
    processed = history(window).totals.ledger.processed
    wait(lambda: history(window).totals.ledger.processed > processed + 20)
    window.toolbar.record.click()
    wait(lambda: window.message.text().startswith("Saved"))
    for opened in (False, True):
        if opened:
            window.files.open()
            wait(lambda: window.strip.source.text().startswith("Recording of SIMULATED"))
        window.files.export_rows(whole_run=True)
        wait(lambda: not window.files.background.busy)
        assert (tmp_path / "a.csv").read_text().count("upload") >= 20
        (tmp_path / "a.csv").unlink()
    window.monitor.panel.fit()
    window.monitor.panel.timeline.grab()
    assert any(bar.kind == "command" for bar in window.monitor.panel.timeline.scene.bars)
    window.controller.note("seen in the morning")
    with closing(open_trace(tmp_path / "a.qmon")) as again:
        assert [note["text"] for note in again.summary()["notes"]] == ["seen in the morning"]
        assert again.summary()["notes"] == window.controller.watched.summary()["notes"]


def test_record_starts_a_run_and_the_next_run_says_what_it_left_behind(open_window, wait, monkeypatch, tmp_path):
    window = open_window(running=False, buffers=1, records=20)
    monkeypatch.setattr(file_actions, "name_to_save", lambda *_: tmp_path / "a.qmon")
    window.toolbar.record.click()
    wait(lambda: history(window).finished)
    window.controller.note("after the end")
    wait(lambda: "after the end" in "".join(log(window)) and not window.controller.station.busy)
    with closing(open_trace(tmp_path / "a.qmon")) as recording:
        summary = recording.summary()
    assert (summary["records"]["produced"], summary["notes"][0]["text"]) == (20, "after the end")
    window.toolbar.run.click()
    wait(
        lambda: all(
            words in "".join(log(window))
            for words in (f"{summary['records']['dropped']} records dropped", "This run is not being recorded")
        )
    )


def test_settings_that_could_not_start_leave_the_run_alone(open_window, wait, tmp_path):
    window = open_window()
    controller, first = window.controller, window.controller.watched
    (tmp_path / "bad.wav").write_text("junk")
    for name, text, message in (("record_size", "1GiB", "Lower"), ("source", str(tmp_path / "bad.wav"), "WAV file")):
        controller.edit(name, text)
        wait(lambda message=message: message in window.notice.words.toPlainText())
        assert controller.state.run == 1 and not first.stopping and controller.settings == running(window)
    for size in ("1GiB", "2KiB"):
        controller.edit("record_size", size)
    wait(lambda: history(window).setup and history(window).setup.record_bytes == 2048)


def test_a_card_is_stopped_for_a_change_only_with_consent(open_window, wait, questions):
    window = open_window(source="py:qmon.mock_card:MockCard")
    window.controller.edit("buffers", "400")
    assert "stops the card" in questions[0] and window.controller.settings.buffers == 512
    questions.agree = True
    for buffers in (400, 300):
        window.controller.edit("buffers", str(buffers))
        wait(lambda buffers=buffers: running(window).buffers == buffers)
    assert len(questions) == 2


def test_reloading_forgets_the_value_of_a_parameter_that_is_gone(open_window, wait, tmp_path):
    text = 'parameters.level = { default = 0, min = 0, max = 9 }\nbuffers.data = "input_bytes"\n'
    text += 'stages = [{ name = "up", upload = "data" }]'
    (tmp_path / "own.toml").write_text(text)
    window = open_window(workload=tmp_path / "own.toml", param="level=3")
    (tmp_path / "own.toml").write_text(text.replace("level", "threshold_with_a_very_long_name_indeed"))
    window.tuning.reload.click()
    wait(lambda: list(window.tuning.parameters) == ["threshold_with_a_very_long_name_indeed"])
    assert (
        running(window).param == ()
        and window.tuning.minimumSizeHint().width() <= window.monitor.docks["tuning"].width()
    )


def test_a_trigger_with_no_folder_freezes_the_view(open_window, wait):
    window = open_window(buffers=1, trigger="overrun")
    wait(lambda: not window.monitor.panel.view.follows)
    assert window.monitor.panel.view.start_ns < window.controller.state.triggered_ns < window.monitor.panel.view.end_ns


def test_the_layout_is_remembered(open_window, tmp_path):
    memory = QSettings(str(tmp_path / "window.ini"), QSettings.Format.IniFormat)
    first = open_window(memory, running=False)
    first.set_theme("light")
    first.beep.setChecked(True)
    first.monitor.docks["trends"].close()
    first.close()
    second = open_window(memory, running=False)
    assert (second.theme_name, second.beep.isChecked(), second.monitor.trends.isVisible()) == ("light", True, False)


def test_it_fits_a_small_screen_and_every_control_explains_itself(open_window):
    window = open_window(running=False)
    for name in ("Doctor", "Compare", "Tune"):
        window.page(name)
    assert window.minimumSizeHint().width() <= 1366 and window.minimumSizeHint().height() <= 700
    assert window.width() <= 1366 and window.height() <= 720

    def explained(widget):
        return widget is not None and (widget.toolTip() or explained(widget.parentWidget()))

    controls = [one for kind in (QAbstractButton, QComboBox, QLineEdit, QSlider) for one in window.findChildren(kind)]
    own = [one for one in controls if not one.objectName().startswith(("qt_", "Scroll"))]
    assert len(own) > 50 and [one for one in own if not explained(one)] == []


def test_every_option_can_be_set_in_the_window(open_window, qtbot):
    window = open_window(running=False)
    dialog = all_options_dialog(window, window.controller.settings, "Run")
    fields = {name: field for form in dialog.forms for name, field in form.fields.items()}
    assert fields.keys() == OPTIONS.keys()
    for text, accepted in (("soon", 0), ("2h", 1)):
        fields["duration"].edited.emit(text)
        dialog.accept()
        assert dialog.result() == accepted
    assert dialog.settings.duration == 7200
