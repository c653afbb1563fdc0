import numpy as np
import pytest
from PySide6.QtCore import QMimeData, QPoint, Qt, QTimer, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QApplication, QDialogButtonBox, QWidget

from qmon.gui.dialogs.file_drops import FileDrops
from qmon.gui.dialogs.source import SourceDialog
from qmon.model.settings import Settings
from qmon.model.source_kinds import KINDS
from tests.systems import WINDOWS

# Qt before 6.12 has no other constructor for that event.
pytestmark = pytest.mark.filterwarnings("ignore:.*QDragEnterEvent:DeprecationWarning")


def drop(widget, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(path) for path in paths])
    how = (
        Qt.DropAction.CopyAction | Qt.DropAction.MoveAction,
        data,
        Qt.MouseButton.LeftButton,
        Qt.KeyboardModifier.ShiftModifier,
    )
    for event in (QDragEnterEvent(QPoint(5, 5), *how), QDropEvent(QPoint(5, 5), *how)):
        QApplication.sendEvent(widget, event)
        assert event.isAccepted() and event.dropAction() == Qt.DropAction.CopyAction


def ok_button(dialog):
    return dialog.findChild(QDialogButtonBox).button(QDialogButtonBox.StandardButton.Ok)


@pytest.fixture
def dialog(qtbot):
    qtbot.addWidget(dialog := SourceDialog(None, Settings()))
    return dialog


def test_the_dialog_shows_what_it_understands_and_follows_the_options(dialog, wait, tmp_path):
    name = "&lt;shots.npy" if WINDOWS else "<b>shots.npy"  # Windows allows no < in a name
    np.save(path := tmp_path / name, np.arange(100 * 64, dtype="i2").reshape(100, 64))
    assert dialog.preview.isHidden()
    drop(dialog, path)
    wait(lambda: "100 frames: 64 channels of i16" in dialog.preview.words.text())
    assert (dialog.preview.heading.text(), ok_button(dialog).text()) == (f"NumPy file: {name}", "Play")
    dialog.edit("channels", "1")
    wait(lambda: "100 shots of 64 frames" in dialog.preview.words.text())
    dialog.edit("shape", "25x64")
    wait(lambda: "4 images of 25 × 64" in dialog.preview.words.text())
    picture = dialog.preview.picture.pixmap().toImage()
    assert picture.pixelColor(0, 0).value() < 10 < 245 < picture.pixelColor(picture.rect().bottomRight()).value()


def test_a_refused_file_shows_its_cure_and_cannot_be_played(dialog, wait, tmp_path):
    (path := tmp_path / "a.dat").write_bytes(b"fLaC" + bytes(100))
    dialog.edit("source", str(path))
    wait(lambda: not ok_button(dialog).isEnabled())
    assert "a FLAC file" in dialog.preview.words.text()
    dialog.edit("source", "sim")
    assert ok_button(dialog).isEnabled()


def test_the_instruments_are_in_the_picker(dialog):
    for title, source in (("Micro-Manager camera", "mm:"), ("GenICam camera", "gentl:"), ("SPEAD stream", "spead://")):
        dialog.kinds.activated.emit([kind.title for kind in KINDS].index(title))
        assert dialog.settings.source.startswith(source)


def test_dropped_files_are_told_apart(qtbot, wait, tmp_path):
    qtbot.addWidget(widget := QWidget())
    drops, heard = FileDrops(widget), []
    for kind in ("samples", "trace", "settings", "refused"):
        getattr(drops, kind).connect(lambda _, kind=kind: heard.append(kind))
    (tmp_path / "run").write_bytes(b"SQLite format 3\0")
    for names in (["run"], ["a.toml"], ["a.sigmf-meta", "a.sigmf-data"], ["a.wav", "b.wav"]):
        drop(widget, *(tmp_path / name for name in names))
    wait(lambda: len(heard) == 4)
    assert heard == ["trace", "settings", "samples", "refused"]


def test_a_file_dropped_on_the_window_plays_once_it_is_confirmed(open_window, wait, tmp_path):
    np.save(path := tmp_path / "a.npy", np.ones(8192, "i2"))
    window, shown = open_window(running=False), []

    def confirm():
        dialog = window.findChild(SourceDialog)
        if dialog and "8,192 frames" in dialog.preview.words.text():
            timer.stop()
            shown.append(window.controller.settings.source)
            ok_button(dialog).click()

    timer = QTimer(window, interval=20, timeout=confirm)
    timer.start()
    drop(window, path)
    wait(lambda: window.controller.watched.history.totals.ledger.processed == 4)
    assert (shown, window.controller.settings.source) == (["sim"], str(path))


def test_a_camera_gets_a_hint_on_exposure_and_sets_its_own_record_size(dialog):
    size = dialog.forms[0].fields["record_size"]
    dialog.edit("source", "mm:demo")
    assert not dialog.hint.isHidden() and "exposure=20ms" in dialog.hint.text()
    assert (size.isEnabled(), size.edit.text()) == (False, "One image")
    dialog.edit("source", "sim")
    assert (dialog.hint.isHidden(), size.isEnabled(), size.edit.text()) == (True, True, "")


def test_the_dialog_offers_only_what_fits_the_source(qtbot, wait, tmp_path):
    np.save(tmp_path / "stack.npy", np.zeros((3, 8, 8), np.uint16))
    np.save(tmp_path / "radio.npy", np.zeros(4096, np.complex64))
    offered = {}
    for source in (tmp_path / "stack.npy", tmp_path / "radio.npy", "udp://127.0.0.1:5000"):
        qtbot.addWidget(dialog := SourceDialog(None, Settings(source=str(source))))
        wait(lambda dialog=dialog: dialog.preview.isHidden() or dialog.preview.info)
        fields = dialog.forms[0].fields
        offered[source] = {name for name in ("centre_frequency", "header") if not fields[name].isHidden()}
    assert list(offered.values()) == [set(), {"centre_frequency"}, {"centre_frequency", "header"}]
