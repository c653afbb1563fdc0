"""The station behind a window: a process of its own, which the window starts and may leave running."""

import gc
import multiprocessing
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from importlib import import_module
from threading import Thread

from qmon.ipc.channel import Channel
from qmon.ipc.spawn import Helper, describe_exit, inherited_pipe, take_signals
from qmon.model.crash_log import unexpected
from qmon.model.errors import Failure, QmonError
from qmon.model.messages import Start
from qmon.model.settings import Settings
from qmon.model.source_kinds import STANDARD_INPUT
from qmon.station.engines import ProcessEngine, ThreadEngine
from qmon.station.link import local
from qmon.station.link.local import LocalFrames
from qmon.station.process import discard_spare, station_process

_LINGER_S = 30
_EXIT_S = 10


class Launch(LocalFrames):
    """A new station, and the first connection to it. With `engine=thread` it lives in this process, and is unlisted."""

    def __init__(self, settings: Settings, is_scripted: bool = False) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        if settings.engine == "thread":
            discard_spare()
            self.name = local.check_name(settings.name or local.new_name())
            ours, theirs = multiprocessing.Pipe()
            super().__init__(ours)
            arguments = (LocalFrames(theirs), Start(settings), self.name, None, lambda: None)
            self._life = Thread(target=_serve, args=arguments, name="qmon station", daemon=True)
        else:
            station = station_process(settings.name, reads_input=settings.source == STANDARD_INPUT)
            self.name, self._process = station.name, station.process
            super().__init__(station.pipe)
            with suppress(OSError):  # if the station has died, `why_broken` reports it
                Channel(self).send((Start(settings, is_scripted), self.name))
            self._life = Thread(target=self._process.wait, name="qmon station", daemon=True)
        self._life.start()

    def why_broken(self) -> str:
        self._life.join(1)
        if not (self._process and self._process.returncode):
            return super().why_broken()
        log = local.log_path(self.name)
        said = f" Its output is in {log}" if log.exists() and log.stat().st_size else ""
        return f"The station died ({describe_exit(self._process.returncode)}).{said}"

    def wait(self) -> None:
        """Wait for a station that has been told to end."""
        self._life.join(_EXIT_S)


def _serve(
    launcher: LocalFrames, start: Start, name: str, helper: Helper | None, next_signal: Callable[[], int | None]
) -> None:
    settings = start.settings
    with ExitStack() as stack:
        stack.callback(launcher.close)
        engine = stack.enter_context(closing(ProcessEngine(helper) if helper else ThreadEngine()))
        # Imported late, because the window imports this module too and must start quickly.
        from qmon.station.ending_log import describe_failure_or_loss
        from qmon.station.link.server import Server
        from qmon.station.station import Station

        try:
            with ExitStack() as on_failure:
                listener = (
                    None if settings.engine == "thread" else on_failure.enter_context(closing(local.Listener(name)))
                )
                station = stack.enter_context(closing(Station(settings, name, False, engine, start.waits_to_play)))
                on_failure.pop_all()
        except QmonError as error:
            with suppress(OSError):
                Channel(launcher).send(error)
            return
        server = stack.enter_context(closing(Server(station, listener, launcher)))
        signals = 0
        while not station.ended:
            server.step()
            if number := next_signal():
                station.end()
                signals += number in (signal.SIGINT, signal.SIGTERM)
                station.stop(drains=signals < 2)
        if listener and not server.has_audience:
            print(describe_failure_or_loss(station.session.summary()), end="", flush=True)  # into the log
        server.linger(_LINGER_S)


def main(handle: int, helper: Helper) -> None:
    received: list[int] = []
    take_signals(received.append)
    launcher = LocalFrames(inherited_pipe(handle))
    import_module("qmon.station.link.server")  # while the window is still reading its options
    gc.freeze()
    gc.enable()
    try:
        start, name = Channel(launcher).receive()
    except (EOFError, OSError):
        sys.exit(Failure.exit_status)
    try:
        _serve(launcher, start, name, helper, lambda: received.pop() if received else None)
    except Exception as error:
        sys.exit(str(unexpected("The station", error)))
    with suppress(OSError, QmonError):
        if not (log := local.log_path(name)).stat().st_size and name not in local.names():
            log.unlink()
