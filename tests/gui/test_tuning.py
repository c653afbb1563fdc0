from PySide6.QtCore import Qt

from qmon.model.settings import AUTO


def test_auto_beside_a_slider_hands_it_to_qmon_and_shows_what_was_chosen(open_window, wait):
    window = open_window(workload="copy", record_size=1024, rate=500)
    batch, buffers = (window.tuning.sliders[name] for name in ("batch", "buffers"))
    history = window.controller.watched.history
    wait(lambda: history.setup)
    batch.auto.click()
    wait(lambda: history.setup.settings.batch == AUTO)
    buffers.auto.click()
    wait(lambda: buffers.entry.edit.placeholderText() == f"{history.setup.buffers:,}" != "16")
    wait(lambda: batch.entry.edit.placeholderText().isdigit())
    assert 1 <= int(batch.entry.edit.placeholderText()) <= history.setup.chain_records
    batch.slider.setValue(batch.slider.value() + 1)
    wait(lambda: history.setup.settings.batch > 1)
    assert (batch.auto.isChecked(), buffers.auto.isChecked()) == (False, True)


def test_typing_after_a_click_replaces_the_number(open_window, wait, qtbot):
    window = open_window(running=False)
    window.activateWindow()
    wait(window.isActiveWindow)
    edit = window.tuning.sliders["queues"].entry.edit
    qtbot.mouseClick(edit, Qt.MouseButton.LeftButton)
    window.controller.changed.emit()
    qtbot.keyClicks(edit, "16")
    qtbot.keyClick(edit, Qt.Key.Key_Return)
    assert window.controller.settings.queues == 16


def test_a_parameter_out_of_range_is_refused_with_the_range_for_this_source(open_window, wait):
    options = {"source": "sim:radio", "workload": "radio", "fft_size": 64, "buffers": 16}
    window = open_window(running=False, param="tune_khz=100300", **options)
    controller, banner = window.controller, window.notice.words.toPlainText
    controller.start()
    wait(lambda: "cannot be 100300. Give a number from -1024 to 1024." in banner() and not controller.station.busy)

    window.tuning.parameters["tune_khz"].edited.emit("2e6")
    controller.start()
    wait(lambda: controller.watched.history.setup)
    assert "does not accept tune_khz=2000000" in banner()

    window.tuning.parameters["tune_khz"].edited.emit("1090000")
    assert window.message.text() == "Applying the change: Parameters tune_khz=1090000…"
    wait(lambda: "cannot be 1090000. Give a number from -1024 to 1024. It is the wanted signal's offset" in banner())
    assert window.tuning.parameters["tune_khz"].entry.edit.text() == "0" and "Applying" not in window.message.text()


def test_before_a_run_only_a_workload_that_uses_the_kernel_time_shows_it(open_window):
    window = open_window(running=False)
    assert window.tuning.fields["on_overrun"].box.currentText() == ""  # the source has yet to choose
    for workload in ("busy", "spectrum", "chain", "camera"):
        window.controller.edit("workload", workload)
        assert window.tuning.sliders["kernel_time"].isHidden() == (workload in ("spectrum", "camera"))
