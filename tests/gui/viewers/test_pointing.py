"""Regions, tuning, overlaid channels and saturation, with the mouse on real plots."""

import gc
import weakref

import numpy as np
import pytest
from PySide6.QtCore import QPointF, Qt

from qmon.analysis.history.clipping import ClipFinder
from qmon.analysis.saving import current_saving
from qmon.gui.viewers.band import frequency_in
from qmon.gui.viewers.levels import SATURATED
from tests.gui.test_save_data import answer
from tests.gui.viewers.test_viewers import drawn, point

LEFT = Qt.MouseButton.LeftButton


def place(viewer, x, y):
    return viewer.canvas.mapFromScene(viewer.plot.vb.mapViewToScene(QPointF(x, y)))


def drag(qtbot, viewer, start, end, step_ms=15):
    viewer.canvas.grab()  # the plots are laid out when they are painted
    viewport, first, last = viewer.canvas.viewport(), place(viewer, *start), place(viewer, *end)
    qtbot.mousePress(viewport, LEFT, pos=first)
    for step in ((first + last) / 2, last):
        qtbot.wait(step_ms)  # pyqtgraph ignores moves that come within 10 ms
        qtbot.mouseMove(viewport, step)
    qtbot.mouseRelease(viewport, LEFT, pos=last)


@pytest.fixture
def play(open_window, wait, tmp_path):
    def play(frames, **options):
        np.save(tmp_path / "frames.npy", frames)
        window = open_window(source=tmp_path / "frames.npy", loop=True, rate=30, buffers=256, **options)
        return window, drawn(window, wait)

    return play


def test_a_region_is_drawn_moved_named_and_removed_and_its_sum_is_numpys(play, wait, qtbot):
    frame = np.random.default_rng(0).integers(0, 1000, (16, 24), np.uint16)
    window, viewer = play(np.stack([frame] * 2), workload="camera")
    history = window.controller.watched.history

    def shows(name, expected):
        text = viewer.sums.readings.toPlainText().replace("\xa0", " ")
        return text.strip() == f"{name} {expected:,}"

    drag(qtbot, viewer, (3.5, 1.5), (11.5, 7.5))
    wait(lambda: shows("region1", frame[2:8, 4:12].sum()))
    assert history.setup.settings.region == (("region1", "2,4,6x8"),) and viewer.sums.isVisible()
    drag(qtbot, viewer, (8, 5), (23, 8))  # past the edge, where it stops
    wait(lambda: shows("region1", frame[5:11, 16:24].sum()))
    viewer.regions.rename("region1", "a b")
    assert "cannot name a region" in window.notice.words.toPlainText()
    viewer.regions.rename("region1", "spot")
    wait(lambda: shows("spot", frame[5:11, 16:24].sum()))
    viewer.transposes.click()
    assert (viewer.regions.outlines["spot"].pos().x(), viewer.regions.outlines["spot"].size().x()) == (4.5, 6)
    sums = drawn(window, wait, 1)
    wait(lambda: "every result" in sums.status.text())
    assert sums.subject.info.name == "spot" and history.totals.ledger.lost == 0
    viewer.regions.edited.emit("spot=")
    wait(lambda: not history.setup.settings.region and not viewer.regions.outlines)


def test_clipping_shows_the_bit_depth_and_masked_pixels_stay_out_of_the_levels(play, wait, tmp_path):
    frames = np.random.default_rng(0).poisson(3, (2, 16, 24)).astype(np.uint16)
    frames[:, 4:6] = 4095
    window, viewer = play(frames, workload="camera")
    wait(lambda: "48 pixels saturated" in viewer.status.text())
    assert viewer.saturation == 3890 and (viewer.image.image == SATURATED).sum() == 48
    frames[:, 4:6] = 65535
    np.save(tmp_path / "masked.npy", frames)
    window.controller.edit("source", str(tmp_path / "masked.npy"))
    wait(lambda: viewer.saturation == 62258 and viewer.tile and viewer.tile.saturated_count == 48)
    assert viewer.levels.range[1] < 20
    window.controller.edit("bit_depth", "14")
    wait(lambda: viewer.saturation == 15564)


def test_saturation_is_that_of_the_camera_and_not_of_the_corrected_image(play, wait, tmp_path):
    frames = np.full((2, 16, 24), 3000, np.uint16)
    frames[:, 4:6] = 4095
    gain = np.full((16, 24), 0.8)
    gain[12:] = 1.6
    gain[0] = 0
    np.savez(tables := tmp_path / "tables.npz", gain=gain, dark=np.full((16, 24), 300))
    window, viewer = play(frames, workload="camera", bit_depth=12, table=f"gain={tables}#gain,dark={tables}#dark")

    def marks_the_clipped_rows():
        return np.array_equal(viewer.tile and viewer.tile.saturated, frames[0] == 4095)

    wait(marks_the_clipped_rows)
    window.controller.stop()
    wait(lambda: viewer.subject.whole(viewer.snapshot.latest, 0) is not None)
    viewer.redraw()
    assert marks_the_clipped_rows()


@pytest.mark.parametrize("side", [16, 512])
def test_automatic_levels_leave_out_what_the_camera_clipped_whatever_the_flat_field(play, wait, tmp_path, side):
    frames = np.full((2, side, side), 1000, np.uint16)
    gain = np.ones((side, side))
    quarter = side // 4
    frames[:, :quarter] = 4095
    gain[:quarter] = 0.1  # clipped, though it shows 409.5
    frames[:, -quarter:] = 3000
    gain[-quarter:] = 2  # not clipped, though it shows 6,000
    np.save(table := tmp_path / "gain.npy", gain)
    window, viewer = play(frames, workload="camera", bit_depth=12, table=f"gain={table}")
    wait(lambda: viewer.tile and viewer.tile.saturated_count)
    wait(lambda: viewer.levels.range == (1000, 6000))
    window.controller.stop()
    wait(lambda: viewer.subject.whole(viewer.snapshot.latest, 0) is not None)
    window.monitor.panel.toggle_freeze()  # so that the next drawing takes the levels anew
    viewer.redraw()
    assert viewer.levels.range == (1000, 6000)


def test_an_image_of_nan_says_so(play, wait):
    _, viewer = play(np.full((2, 16, 24), np.nan, np.float32), workload="camera")
    wait(viewer.warning.isVisible)
    assert viewer.status.text().startswith("NaN or infinite in all of it")


@pytest.mark.parametrize(
    ("images", "depth"),
    [
        ([[5, 4095, 4095, 4095]], 12),
        ([[5, 4095]], None),  # by chance
        ([[4000] * 9], None),  # a dim scene
        ([[4095] * 3, [5000]], None),
        ([[5000], [4095] * 3], None),
        ([[1023] * 3, [900], [1500.25]], 10),  # a dark frame, and then a gain
        ([[np.nan]], None),
    ],
)
def test_only_a_pile_at_full_scale_gives_a_bit_depth(images, depth):
    finder = ClipFinder()
    for image in images:
        finder.add(np.array(image, np.float32))
    assert finder.bit_depth == depth


def test_a_radio_is_tuned_by_a_click_a_drag_or_a_frequency(open_window, wait, qtbot, tmp_path):
    window = open_window(source="sim:radio", workload="radio", record_size="64KiB", buffers=256)
    band, history = drawn(window, wait, -1), window.controller.watched.history
    tuned = window.monitor.data.viewers[0]
    (scale,) = band.subject.scales
    assert band.isVisible() and tuned.isVisible() and band.frequency.edit.text() == "100 MHz"

    def index(megahertz):
        return (megahertz * 1e6 - scale.start) / scale.step

    def is_tuned_to(megahertz):
        (axis,) = tuned.subject.scales
        return axis.value(axis.size // 2) == pytest.approx(megahertz * 1e6, abs=12e3) and tuned.snapshot.previews

    first_record = band.snapshot.previews[0].record
    band.frequency.edited.emit("100.3")
    wait(lambda: is_tuned_to(100.3))
    assert dict(history.setup.settings.param) == {"tune_khz": 300}
    assert band.pass_band.getRegion() == pytest.approx((index(100.3 - 0.1024), index(100.3 + 0.1024)))
    assert band.snapshot.previews[0].record == first_record < tuned.snapshot.previews[0].record
    qtbot.mouseClick(band.canvas.viewport(), LEFT, pos=place(band, index(99.3), 0.5))
    wait(lambda: is_tuned_to(99.3))
    drag(qtbot, band, (index(99.3), 0.5), (index(99.8), 0.5))
    wait(lambda: is_tuned_to(99.8))
    band.frequency.edited.emit("88 MHz")
    assert "reaches from 98.976 MHz to 101.024 MHz" in window.notice.words.toPlainText()

    answer(lambda dialog: (dialog.file.setText(str(tmp_path / "a.h5")), dialog.start.click()))
    window.toolbar.save.ask()
    wait(lambda: current_saving(history))
    changes = len(history.setups)
    drag(qtbot, band, (index(99.8), 0.5), (index(100.8), 0.5), step_ms=200)
    wait(lambda: is_tuned_to(100.8))
    assert len(history.setups) == changes + 1 and current_saving(history)


@pytest.mark.parametrize("text", ["100.3", "100.3 MHz", "100.3mhz", "100300", "100300 kHz", "100.3e6", "0.1003 GHz"])
def test_a_frequency_may_be_typed_in_any_usual_way(text):
    assert frequency_in(text, 99e6, 101e6) == pytest.approx(100.3e6)


def test_channels_overlay_and_the_input_shows_a_whole_shot(play, wait):
    shots = np.sin(np.outer([0.25, 0.5, 0.75], np.arange(3000) * np.pi)).T * [1, 0.1, 0.01]
    window, viewer = play(np.stack([shots] * 4).astype(np.float32).reshape(-1, 3), record_size=36000)
    peaks = [
        curve.getData()[1].argmax() / len(curve.getData()[1])
        for curve in (viewer.curve, *viewer.overlay.curves.values())
    ]
    assert peaks == pytest.approx([0.25, 0.5, 0.75], abs=0.01)
    assert "channel\xa01:\xa0-23.0" in point(viewer, 256, 0.5)
    viewer.overlays.click()
    assert not viewer.overlay.curves
    window, _ = play(np.zeros((4, 3000), np.float32), channels=1)
    assert drawn(window, wait, -1).plot.vb.viewRange()[0] == [0, 2999]


def test_regions_and_controls_come_through_a_change_of_workload_and_back(play, wait):
    frames = np.random.default_rng(0).integers(0, 1000, (2, 32, 64), np.uint16)
    window, viewer = play(frames, workload="camera", region="b=0,0,4x4,c=4,4,4x4,d=8,8,4x4")
    data = window.monitor.data
    colours = dict(viewer.regions.colours)
    viewer.regions.rename("d", "a")
    colours["a"] = colours.pop("d")
    wait(lambda: "a" in viewer.sums.lines)
    for workload, kind in (("spectrum", "lines"), ("camera", "image")):
        window.controller.edit("workload", workload)
        assert window.tuning.sliders["kernel_time"].isHidden()
        assert window.tuning.fields["on_overrun"].box.currentText() == "drop"
        wait(lambda kind=kind: data.viewers[0].subject.kind == kind and data.viewers[0].snapshot.previews)
        assert ("gives no image" in window.message.text()) == (workload == "spectrum")
    sums = data.viewers[0].sums
    assert data.viewers[0].regions.colours == colours
    wait(lambda: len(sums.lines) == 3)
    sums.vb.setMaximumWidth(40)  # each reading now takes a line
    wait(lambda: max(line.yData.max() for line in sums.lines.values()) < 0.6)


def test_a_viewer_that_is_replaced_is_freed(play, wait):
    window = play(np.ones((2, 32, 64), np.uint16), workload="camera", region="a=0,0,4x4")[0]
    data = window.monitor.data

    def are_freed(viewers):
        gc.collect()
        return not viewers

    for workload, kind in (("spectrum", "lines"), ("camera", "image")):
        earlier = weakref.WeakSet(data.viewers[:1])
        window.controller.edit("workload", workload)
        wait(lambda kind=kind: data.viewers[0].subject.kind == kind)
        wait(lambda earlier=earlier: are_freed(earlier))
