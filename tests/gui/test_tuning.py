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
    assert batch.entry.edit.placeholderText() == f"1 – {history.setup.buffers // 4}"
    batch.auto.click()
    wait(lambda: history.setup.settings.batch == 1)
    assert (batch.auto.isChecked(), buffers.auto.isChecked()) == (False, True)
