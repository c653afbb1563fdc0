import numpy as np
import pytest
import tifffile
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QImage

from qmon.gui import file_actions
from qmon.gui.viewers.export import plot_caption, plot_picture
from qmon.gui.viewers.levels import SATURATED

WITH_SUMS = """version = 2
[[stages]]
name = "upload"
upload = "frame"
[[stages]]
name = "convert"
ready = "convert"
output = "image"
[[stages]]
name = "add"
ready = "sums"
regions = [[0, 0, 2, 2], [4, 4, 1, 1]]
output = "sums"
[[stages]]
name = "get sums"
download = "sums"
[[stages]]
name = "get image"
download = "image"
"""
WITH_DEPTH = """version = 2
tables.dark = { shape = ["rows", "columns"] }
arrays.image = { shape = ["rows", "columns"], axes = ["line", "depth"] }
stages = [
    { name = "upload", upload = "frame" },
    { name = "image", ready = "subtract", operand = "dark" },
    { name = "download", download = "image" },
]
"""
WITH_MEAN = """version = 2
stages = [
    { name = "upload", upload = "shot" },
    { name = "values", ready = "convert" },
    { name = "mean", ready = "accumulate" },
    { name = "rest", ready = "subtract", operand = "values" },
    { name = "get mean", download = "mean" },
    { name = "get rest", download = "rest" },
]
"""
CONSTANT = """version = 1
program = "constant.cl"
result = "spectrum"
[buffers]
data = "input_bytes"
power = "batch * 513 * 4"
[[stages]]
name = "upload"
upload = "data"
[[stages]]
name = "fill"
kernel = "fill"
args = ["data", "power"]
global_size = "batch * 513"
[[stages]]
name = "download"
download = "power"
"""


def point(viewer, x, y):
    viewer.point_at(viewer.plot.vb.mapViewToScene(QPointF(x, y)))
    return viewer.readout.text()


def zoom(viewer, **ranges):
    viewer.plot.vb.setRange(**ranges, padding=0)
    viewer.plot.vb.sigRangeChangedManually.emit([True, True])


def drawn(window, wait, at=0):
    wait(lambda: len(window.monitor.data.viewers) > max(0, at))
    viewer = window.monitor.data.viewers[at]
    viewer.parentWidget().raise_()
    wait(lambda: viewer.snapshot.previews)
    return viewer


def test_an_image_and_its_sums_are_read_zoomed_frozen_and_exported(open_window, wait, tmp_path):
    frames = np.random.default_rng(1).integers(0, 1000, (3, 1024, 1024), np.uint16)
    frames[:, 701, 303] = 65535
    np.save(tmp_path / "frames.npy", frames)
    (tmp_path / "own.toml").write_text(WITH_SUMS)
    options = {"workload": tmp_path / "own.toml", "record_size": "2MiB", "buffers": 8, "on_overrun": "wait"}
    window = open_window(source=tmp_path / "frames.npy", loop=True, rate=2, **options)
    viewer = drawn(window, wait)
    viewer.saturation_field.edited.emit("60000")
    wait(lambda: "1 pixel saturated" in viewer.status.text() and not viewer.tile.is_sampled)
    assert max(viewer.tile.values.shape) < 600 and (viewer.image.image == SATURATED).sum() == 1
    assert "mean of" in point(viewer, 303, 701) and 900 < viewer.levels.range[1] < 1200

    window.monitor.panel.toggle_freeze()
    record, history = viewer.snapshot.latest.record, window.controller.watched.history
    wait(lambda: viewer.snapshot.repeats)  # the engine now holds that record, however fast the later ones come
    window.controller.edit("rate", "20")
    wait(lambda: history.totals.ledger.processed > record + 12)
    zoom(viewer, xRange=(290, 330), yRange=(690, 720))
    wait(lambda: "full resolution" in viewer.status.text())
    assert viewer.status.text().startswith(f"Frozen · Record {record} ·")
    assert point(viewer, 310, 705).startswith(f"Row 705, column 310: {frames[record % 3, 705, 310]}")
    viewer.levels.set_range(0, 1000)
    viewer.profile_choice.setCurrentText("Row profile")
    viewer.plot.vb.clicked.emit(310, 705)
    columns, heights = viewer.profile.getData()
    assert np.allclose(1000 * heights, frames[record % 3, 705, columns.astype(int)])

    for name in ("a.png", "a.svg", "a.pdf"):
        plot_picture(viewer, history, "lid <off>").save(tmp_path / name)
    words = QImage(str(tmp_path / "a.png")).text("Description")
    assert f"Record {record}" in words and "frames.npy" in words and "lid <off>" in words
    assert b"Column" in (tmp_path / "a.svg").read_bytes()

    window.monitor.panel.toggle_freeze()
    sums = drawn(window, wait, 1)
    wait(lambda: "every result" in sums.status.text())
    single = [one.means[1] for _, one in sums.snapshot.trends[0] if one.records == 1]
    assert single and set(single) <= set(frames[:, 4, 4].tolist())

    raw = drawn(window, wait, 2)
    wait(lambda: "Record" in raw.status.text())
    assert point(raw, 500, 0.5).startswith("Column ") and raw.readout.text().count(" counts") == 1
    assert any((raw.accumulator.average.values[0] == frame[0]).all() for frame in frames)


def test_depth_runs_downwards_and_the_caption_names_the_tables(open_window, wait, tmp_path):
    frame = np.tile(np.arange(32, dtype=np.uint16).reshape(4, 8), (2, 1, 1))
    np.save(tmp_path / "frame.npy", frame)
    np.save(tmp_path / "lid.npy", np.ones((4, 8)))
    (tmp_path / "own.toml").write_text(WITH_DEPTH)
    options = {"workload": tmp_path / "own.toml", "record_size": 64, "table": f"dark={tmp_path / 'lid.npy'}"}
    window = open_window(source=tmp_path / "frame.npy", loop=True, rate=50, **options)
    viewer, history = drawn(window, wait), window.controller.watched.history
    assert viewer.image.image.shape == (8, 4) and point(viewer, 2, 5).startswith("Line 2, depth 5: 20")
    viewer.levels.set_range(0, 100)
    viewer.profile_choice.setCurrentText("Row profile")
    viewer.plot.vb.clicked.emit(3, 0)
    assert np.allclose(100 * viewer.profile.getData()[1], frame[0, 3] - 1) and viewer.profile_line.angle == 90
    viewer.transposes.click()
    assert viewer.image.image.shape == (4, 8) and point(viewer, 5, 2).startswith("Line 2, depth 5: 20")

    assert plot_caption(viewer, history, "")[1].endswith(", dark from lid.npy")
    window.monitor.panel.toggle_freeze()
    window.tables.rows["dark"].clear.click()
    wait(lambda: any(entry.text == "table dark lid.npy → no file" for entry in history.log))
    wait(lambda: plot_caption(viewer, history, "")[1].endswith("the tables may have changed since"))


def assert_no_label_covers_a_marker(viewer):
    viewer.canvas.grab()  # texts are placed when they are painted
    markers = [viewer.plot.vb.mapViewToScene(QPointF(*one)) for one in zip(*viewer.markers.getData(), strict=True)]
    labels = [text.sceneBoundingRect().adjusted(2, 4, -2, -4) for text in viewer.marker_texts if text.isVisible()]
    assert len(markers) == 3 and viewer.marker_texts[0].isVisible()
    assert not any(label.contains(marker) for label in labels for marker in markers)


def test_a_spectrum_reads_in_real_units_and_its_fft_size_is_at_hand(open_window, wait, tmp_path):
    tones = np.exp(-2j * np.pi * np.outer(np.arange(4096), [128, 80, 176]) / 1024) @ [0.1, 0.099, 0.098]
    np.save(tmp_path / "tone.npy", tones.astype(np.complex64))
    radio = {"sample_rate": "2M", "centre_frequency": "433.92M", "record_size": "16KiB"}
    window = open_window(source=tmp_path / "tone.npy", loop=True, rate=50, **radio)
    viewer = drawn(window, wait)
    assert viewer.found_peaks[0] == (384, pytest.approx(-20, abs=0.01))
    assert_no_label_covers_a_marker(viewer)
    assert point(viewer, 384, 0.5).startswith("Frequency 433.6700 MHz: -20.0 dBFS")
    wait(lambda: window.monitor.data.viewport.crops)  # or beside a large result it would get two lines a second
    viewer.fft_size.textActivated.emit("256")
    wait(lambda: viewer.subject.fft_size == 256 and len(viewer.snapshot.previews) > 3)
    assert viewer.found_peaks[0][0] == 96 and np.nanmax(viewer.waterfall_rows) == pytest.approx(-20, abs=0.01)
    assert viewer.waterfall_plot.up.labelString() == "Time (s)" and viewer.bar.axis.labelString() == "Power (dBFS)"
    assert viewer.waterfall_plot.isVisible() and viewer.bar.isVisible()
    window.monitor.refresh(everything=True)
    assert window.monitor.events.list.findItems("FFT size 1024 → 256", Qt.MatchFlag.MatchContains)
    viewer.levels.low.edited.emit("5")
    assert viewer.levels.auto.isChecked() and "below the highest" in window.notice.words.toPlainText()
    window.monitor.panel.toggle_freeze()
    before, history = plot_caption(viewer, window.controller.watched.history, ""), window.controller.watched.history
    processed = history.totals.ledger.processed
    wait(lambda: history.totals.ledger.processed > processed + 10)
    assert plot_caption(viewer, history, "") == before
    viewer.setFixedWidth(viewer.status.fontMetrics().horizontalAdvance(viewer.status.text()) * 3 // 4)
    assert viewer.status.height() == 2 * viewer.status.fontMetrics().lineSpacing()


def test_a_spectrum_of_zeros_or_nan_is_shown_as_the_device_gave_it(open_window, wait, tmp_path):
    code = "kernel void fill(global char *data, global float *power) { power[get_global_id(0)] = 0; }"
    (tmp_path / "constant.cl").write_text(code)
    (tmp_path / "constant.toml").write_text(CONSTANT)
    viewer = drawn(window := open_window(workload=tmp_path / "constant.toml"), wait)
    assert viewer.status.text().startswith("All zeros") and "Host" not in viewer.status.text()
    assert not viewer.found_peaks
    (tmp_path / "constant.cl").write_text(code.replace("= 0", "= NAN"))
    window.controller.reload_workload()
    wait(lambda: viewer.status.text().startswith("NaN or infinite in all of it"))
    assert "Host" not in viewer.status.text() and not viewer.found_peaks


def test_a_quiet_ending_does_not_saturate_the_waterfall(open_window, wait, tmp_path):
    tone = np.sin(np.arange(16 * 1024) * np.pi / 4, dtype="f4")
    np.save(tmp_path / "fading.npy", tone * np.repeat(np.float32([0.5, 1e-4]), 8 * 1024))
    window = open_window(source=tmp_path / "fading.npy", rate=20)
    wait(lambda: window.controller.watched.history.finished)
    viewer = drawn(window, wait)
    assert viewer.found_peaks[0][1] < -80 and viewer.levels.range[1] > np.nanmax(viewer.waterfall_rows) > -10
    viewer.set_subject(viewer.subject)
    assert (viewer.curve.isVisible(), viewer.image.image, len(viewer.markers.data)) == (False, None, 0)


def test_a_plot_of_nan_points_to_the_sample_type_and_its_axis_is_in_megahertz(open_window, wait, tmp_path):
    (tmp_path / "a.bin").write_bytes(b"\xff" * 8192)
    radio = {"dtype": "cf32", "sample_rate": "2M", "centre_frequency": "1090M", "record_size": 8192}
    viewer = drawn(open_window(source=tmp_path / "a.bin", loop=True, rate=50, **radio), wait)
    assert viewer.warning.isVisible() and "read as cf32.\nCheck its sample type" in viewer.warning.toPlainText()
    assert viewer.plot.across.labelString() == "Frequency (MHz)"


def test_the_histogram_of_a_run_that_has_ended_is_saved_as_a_table(open_window, wait, tmp_path, monkeypatch):
    shots = np.zeros((53, 32), np.int16)
    shots[:, 20] = np.random.default_rng(1).integers(100, 900, len(shots))
    np.save(tmp_path / "shots.npy", shots)
    options = {"workload": "pulses", "channels": 1, "batch": 10, "param": "low=100,high=900,bins=8"}
    window = open_window(source=tmp_path / "shots.npy", **options)
    viewer = drawn(window, wait, 3)
    wait(lambda: viewer.snapshot.latest.record == len(shots) - 1)
    monkeypatch.setattr(file_actions, "name_to_save", lambda *arguments: tmp_path / "spectrum.csv")
    viewer.saved.emit()
    counts, edges = np.histogram(shots[:, 20], 8, (100, 900))
    rows = [f"{edge + 50:g},{count}" for edge, count in zip(edges[:-1], counts, strict=True)]
    assert (tmp_path / "spectrum.csv").read_text().splitlines() == ["height (counts),histogram", *rows]


def test_a_histogram_names_what_it_counts_and_says_that_it_covers_every_record(open_window, wait):
    window = open_window(source="sim:pulses", workload="pulses", rate=500, batch=10)
    histogram = drawn(window, wait, 3)
    wait(lambda: "accumulated since the last reset" in histogram.status.text())
    assert "showing" not in histogram.status.text()
    assert (histogram.plot.across.labelString(), histogram.plot.up.labelString()) == ("Height (counts)", "Count")
    mean = drawn(window, wait, 2)
    wait(lambda: "accumulated since the last reset" in mean.status.text())
    shot = drawn(window, wait, 4)
    wait(lambda: "showing" in shot.status.text())


def test_a_record_less_the_accumulated_mean_is_not_called_accumulated(run, tmp_path):
    (tmp_path / "own.toml").write_text(WITH_MEAN)
    results = run(workload=tmp_path / "own.toml", record_size=64, records=2).history.setup.plan.results
    assert {one.name: one.is_accumulated for one in results if not one.is_extra} == {"mean": True, "rest": False}


@pytest.mark.parametrize("side", [16, 1024])  # the larger one reaches the window whole only when the run ends
@pytest.mark.parametrize(("name", "read"), [("mean.tif", tifffile.imread), ("mean.npy", np.load)])
def test_an_averaged_image_is_saved_as_values(open_window, wait, tmp_path, monkeypatch, side, name, read):
    frames = np.random.default_rng(1).integers(0, 1000, (8, side, side + 8), np.uint16)
    np.save(tmp_path / "frames.npy", frames)
    options = {"workload": "camera", "param": "average=8", "rate": 4, "buffers": 8, "on_overrun": "wait"}
    window = open_window(source=tmp_path / "frames.npy", **options)
    viewer = drawn(window, wait)
    wait(lambda: viewer.snapshot.latest.record == 7 and viewer.subject.whole(viewer.snapshot.latest, 0))
    monkeypatch.setattr(file_actions, "name_to_save", lambda *arguments: tmp_path / name)
    viewer.saved.emit()
    np.testing.assert_allclose(read(tmp_path / name), frames.mean(axis=0), rtol=1e-6)


def test_the_reduced_copy_of_a_large_image_is_not_saved_as_its_values(open_window, wait, tmp_path, monkeypatch):
    window = open_window(source="sim:camera", shape="1024x1024", workload="camera", buffers=8, rate=10)
    viewer = drawn(window, wait)
    monkeypatch.setattr(file_actions, "name_to_save", lambda *arguments: tmp_path / "mean.tif")
    viewer.saved.emit()
    assert "only a reduced copy" in window.notice.words.toPlainText()
    assert not (tmp_path / "mean.tif").exists()
