"""The engine process: the engine, a thread that receives requests and a thread that sends messages.

The process exits when its channel to the station closes.
"""

import gc
import os
import signal
import sys
import time
import traceback
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

from qmon.ipc.channel import Channel, encode_in_steps
from qmon.ipc.mailbox import Mailbox
from qmon.ipc.spawn import inherited_pipe, take_signals
from qmon.model.messages import Changed, Notice, Report, Request, Started, Stop
from qmon.model.steps import Steps

_SWITCH_INTERVAL_S = 1e-4
_MARGIN_S = 3
_LAST = Notice("The engine has ended.")  # known by its identity, and never sent


class _StationLink:
    def __init__(self, channel: Channel) -> None:
        self.requests: SimpleQueue[Request | None] = SimpleQueue()
        self.outbox = Mailbox()
        self._channel = channel
        self._messages_sent = 0
        self._patience_s = 0.0

    def receive_requests(self) -> None:
        with suppress(EOFError, OSError):
            while (request := self._channel.receive()) is not None:
                self.requests.put(request)
        self.requests.put(Stop())
        self.requests.put(None)
        # The station has gone. Let the ring drain and the output close, for as long as the engine keeps reporting.
        sent = None
        while sent != self._messages_sent:
            sent = self._messages_sent
            time.sleep(self._patience_s + _MARGIN_S)
        os._exit(1)

    def publish(self, report: Report) -> Steps[None]:
        """Encodes a report in small steps on the scheduling thread.

        Encoding on another thread would take the interpreter lock in the middle of a chain. If the station is behind,
        the report is queued unencoded, so that the outbox can drop its detail.
        """
        self.outbox.put((yield from encode_in_steps(report)) if self.outbox.is_empty else report)

    def send_messages(self) -> None:
        while (message := self.outbox.get(None)) is not _LAST:
            self._messages_sent += 1
            if isinstance(message, Started | Changed):
                self._patience_s = message.setup.patience_s
            try:
                self._channel.send(message)
            except OSError:
                pass  # `receive_requests` handles the closed channel
            except TypeError:  # the message cannot be encoded; exit, or the station would wait for it
                traceback.print_exc()
                os._exit(1)


def serve_station(handle: int) -> None:
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    link = _StationLink(Channel(inherited_pipe(handle)))
    # A service manager sends SIGTERM to the whole group, and the ring must still drain. The station handles the rest.
    take_signals(lambda number: link.requests.put(Stop()) if number == signal.SIGTERM else None)
    Thread(target=link.receive_requests, daemon=True).start()
    sender = Thread(target=link.send_messages, daemon=True)
    sender.start()
    from qmon.engine.process.wiring import serve  # loads the driver, which can crash or hang

    gc.freeze()  # a full collection of the imported modules would stall the ring for milliseconds
    gc.enable()
    serve(link.requests, link.outbox.put, link.publish)
    link.outbox.put(_LAST)
    sender.join()
    os._exit(0)  # a driver's own clean-up can wait for ever for a hung kernel
