import gc
import socket

import pytest
from PySide6.QtCore import QCoreApplication, QEvent
from PySide6.QtWidgets import QApplication

from qmon.gui.app import application, destroy
from qmon.gui.parts import widgets
from qmon.gui.window import Window


@pytest.fixture(autouse=True)
def no_widget_leaks(qapp):
    application()
    gc.disable()  # as in the product: another thread must not collect Qt objects
    yield
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    gc.collect()
    gc.enable()
    assert not [one for one in QApplication.topLevelWidgets() if one.isVisible()]


@pytest.fixture
def wait(qtbot):
    return lambda condition: qtbot.waitUntil(lambda: bool(condition()), timeout=90_000)


@pytest.fixture
def silent_source():
    """A live source to which nothing is sent."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return f"udp://127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture
def questions(monkeypatch):
    """What the window has asked. It is told no, until `agree` is set."""

    class Questions(list):
        agree = False
        choice = None

    asked = Questions()
    monkeypatch.setattr(widgets, "ask", lambda parent, question, agree: asked.append(question) or asked.agree)
    monkeypatch.setattr(widgets, "choose", lambda parent, question, choices: asked.append(question) or asked.choice)
    return asked


@pytest.fixture
def open_window(settings, wait, questions, quick_launches):
    windows = []

    def open_window(memory=None, running=True, **options):
        windows.append(window := Window(settings(**{"buffers": 512, "record_size": 4096} | options), memory))
        window.show()
        if running:
            window.controller.start()
            wait(lambda: window.controller.watched.history.totals.ledger.processed > 3)
        return window

    yield open_window
    for window in windows:
        destroy(window)
