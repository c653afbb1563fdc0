"""Stations for the tests of the window. Two new processes for each would take a second, and most tests need none."""

import multiprocessing
from threading import Thread

from qmon.ipc.channel import Channel
from qmon.station import background
from qmon.station.link import local
from tests.stations import BorrowedEngine


class StationThread:
    """Stands in for a `StationProcess`. It runs the same station behind the same pipe, on a thread of this process."""

    returncode = 0

    def __init__(self, name, engine):
        self.name = local.check_name(name or local.new_name())
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = self
        self.thread = Thread(target=self._serve, args=(local.LocalFrames(theirs), engine), name="qmon test station")
        self.thread.start()

    def _serve(self, launcher, engine):
        start, name = Channel(launcher).receive()
        background._serve(launcher, start, name, BorrowedEngine(engine), lambda: None)

    def wait(self):
        self.thread.join()


def launch_on_threads(monkeypatch, get_engine):
    """One station at a time borrows the engine. Any other gets its own processes."""
    station_process = background.station_process
    threads = []

    def station_thread(name, reads_input):
        if any(one.thread.is_alive() for one in threads):
            return station_process(name, reads_input)
        threads.append(StationThread(name, get_engine()))
        return threads[-1]

    monkeypatch.setattr(background, "station_process", station_thread)
    monkeypatch.setattr(background, "ProcessEngine", lambda engine: engine)
