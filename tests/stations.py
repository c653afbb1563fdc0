"""What the tests of stations share."""

import time
from contextlib import ExitStack, closing, contextmanager, suppress
from threading import Thread

import psutil

from qmon.model.changes import OptionChanges
from qmon.model.settings import Settings
from qmon.station.link import local, protocol
from qmon.station.link.server import Server
from qmon.station.station import Station
from tests.console import is_console_host


def eventually(condition, *views):
    """The limit only keeps a broken test from hanging."""
    end_s = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < end_s, "the condition never came true"
        for view in views:
            view.pump()
        time.sleep(0.01)
    return result


def children(process=None):
    """Without the processes that Windows starts to host consoles."""
    found = []
    for child in (process or psutil.Process()).children():
        with suppress(psutil.NoSuchProcess):
            if child.status() != psutil.STATUS_ZOMBIE and not is_console_host(child):
                found.append(child)
    return found


def has_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def summary_of(client):
    client.await_state()
    return client.summary()


def failure_of(session):
    return " ".join(fault.text for fault in session.history.account.faults)


def set_options(**values):
    return protocol.SetOptions(OptionChanges(Settings(**values), frozenset(values)))


def answer_to(view, command):
    answers = []
    view.ask(command, answers.append)
    return eventually(lambda: answers, view)[0]


class BorrowedEngine:
    """Wraps a shared engine, so that closing the station does not close the engine."""

    def __init__(self, engine):
        self.__dict__["_engine"] = engine

    def __getattr__(self, name):
        return getattr(self._engine, name)

    def __setattr__(self, name, value):
        setattr(self._engine, name, value)

    def close(self):
        pass


@contextmanager
def serving(settings, name, engine):
    """The equivalent of `qmon run`, on a thread of this process."""
    with ExitStack() as stack:
        listener = stack.enter_context(closing(local.Listener(name)))
        station = stack.enter_context(closing(Station(settings, name, True, BorrowedEngine(engine))))
        server = stack.enter_context(closing(Server(station, listener)))
        ending = []

        def serve():
            while not station.ended:
                server.step()
                if ending:
                    station.end()
            server.linger(1)

        (thread := Thread(target=serve, name="qmon test station")).start()
        try:
            eventually(lambda: station.session.history.setup or station.ended)
            yield station
        finally:
            ending.append(True)
            thread.join()
