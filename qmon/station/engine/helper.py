"""The helper process: an engine, and two threads that carry its messages. It ends when its channel closes."""

import gc
import os
import signal
import sys
import time
import traceback
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

from qmon.model.messages import Changed, Finished, Report, Request, Started, Stop
from qmon.model.steps import Steps
from qmon.station.engine.spawn import inherited_pipe, take_signals
from qmon.station.link.channel import Channel, encode_in_steps
from qmon.station.mailbox import Mailbox

_SWITCH_INTERVAL_S = 1e-4
_MARGIN_S = 3
_LAST = Finished("closed")


class _Carrier:
    def __init__(self, channel: Channel) -> None:
        self.requests: SimpleQueue[Request | None] = SimpleQueue()
        self.outbox = Mailbox()
        self._channel = channel
        self._spoken = 0
        self._patience_s = 0.0

    def listen(self) -> None:
        with suppress(EOFError, OSError):
            while (request := self._channel.receive()) is not None:
                self.requests.put(request)
        self.requests.put(Stop())
        self.requests.put(None)
        # Even with no one left to tell, the ring drains and the output is closed, for as long as the engine reports.
        spoken = None
        while spoken != self._spoken:
            spoken = self._spoken
            time.sleep(self._patience_s + _MARGIN_S)
        os._exit(1)

    def publish(self, report: Report) -> Steps[None]:
        """The scheduling thread encodes a report itself, a little at a time. Another thread doing that would take the
        interpreter lock from it in the middle of a chain. If the reader is behind, the outbox may have to thin it."""
        self.outbox.put((yield from encode_in_steps(report)) if self.outbox.is_empty else report)

    def speak(self) -> None:
        while (message := self.outbox.get(None)) is not _LAST:
            self._spoken += 1
            if isinstance(message, Started | Changed):
                self._patience_s = message.setup.patience_s
            try:
                self._channel.send(message)
            except OSError:
                pass  # the listener sees the same closed channel
            except TypeError:  # it cannot be encoded, and the station must not wait for it
                traceback.print_exc()
                os._exit(1)


def main(handle: int) -> None:
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    carrier = _Carrier(Channel(inherited_pipe(handle)))
    # A service manager signals the whole group, and the ring must still drain. A terminal's signals are the station's.
    take_signals(lambda number: carrier.requests.put(Stop()) if number == signal.SIGTERM else None)
    Thread(target=carrier.listen, daemon=True).start()
    speaker = Thread(target=carrier.speak, daemon=True)
    speaker.start()
    from qmon.station.engine.wiring import serve  # loads the driver, which is what can crash or hang

    gc.freeze()  # a full collection of the imported modules would stall the ring for milliseconds
    gc.enable()
    serve(carrier.requests, carrier.outbox.put, carrier.publish)
    carrier.outbox.put(_LAST)
    speaker.join()
    os._exit(0)  # a driver's own clean-up can wait for ever for a hung kernel
