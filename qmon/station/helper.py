"""The helper process: an engine, and two threads that carry its messages. It ends when its channel closes."""

import gc
import os
import signal
import sys
import time
from multiprocessing import connection
from queue import SimpleQueue
from threading import Thread
from typing import Any

from qmon.model.messages import Finished, Request, Stop
from qmon.station.mailbox import Mailbox

HELPER_FLAG = "--helper-process"
_SWITCH_INTERVAL_S = 1e-4
_LAST_DRAIN_S = 3
_LAST = Finished("closed")


def _listen(channel: Any, requests: SimpleQueue[Request | None]) -> None:
    try:
        while (request := channel.recv()) is not None:
            requests.put(request)
    except (EOFError, OSError):
        pass
    requests.put(Stop())
    requests.put(None)
    time.sleep(_LAST_DRAIN_S)  # for the output file to be closed, unless the device hangs
    os._exit(1)


def _speak(channel: Any, outbox: Mailbox) -> None:
    try:
        while (message := outbox.get(None)) is not _LAST:
            channel.send(message)
    except OSError:
        pass  # the listener sees the same closed channel


def main(handle: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    if sys.platform == "win32":
        channel = connection.PipeConnection(handle)
    else:
        os.set_inheritable(handle, False)
        channel = connection.Connection(handle)
    requests: SimpleQueue[Request | None] = SimpleQueue()
    # A service manager signals the whole group, and the ring must still drain.
    signal.signal(signal.SIGTERM, lambda number, frame: requests.put(Stop()))
    outbox = Mailbox()
    Thread(target=_listen, args=(channel, requests), daemon=True).start()
    speaker = Thread(target=_speak, args=(channel, outbox), daemon=True)
    speaker.start()
    from qmon.station.wiring import serve  # loads the driver, which is what can crash or hang

    gc.freeze()  # a full collection of the imported modules would stall the ring for milliseconds
    serve(requests, outbox.put)
    outbox.put(_LAST)
    speaker.join()
    os._exit(0)  # a driver's own clean-up can wait for ever for a hung kernel
