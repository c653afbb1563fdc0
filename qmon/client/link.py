"""A client's end of the link to a station. All I/O is on a thread, so a broken link never blocks a window."""

import itertools
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from threading import Condition, Thread
from typing import Protocol

from qmon.ipc.channel import BadMessage, Channel, Frames
from qmon.model.errors import BadInput, Failure, QmonError
from qmon.station.link import local
from qmon.station.link.protocol import (
    MAX_COMMANDS,
    Answer,
    Command,
    Poll,
    StationState,
    Update,
    check_greeting,
)

STALE_S = 1.5
_IDLE_S = 0.4  # the polling interval when no answer or live history is expected
_RETRY_S = (0.2, 1, 1, 2, 2, 5, 5, 10)
_CLOSE_S = 2
_LOST = "The link to the station broke before it answered. Check whether the command took effect."


class Line(Frames, Protocol):
    def hang_up(self) -> None: ...

    def why_broken(self) -> str: ...


@dataclass(frozen=True, slots=True)
class Address:
    name: str
    host: str = ""

    @classmethod
    def parse(cls, text: str) -> "Address":
        """NAME or HOST:NAME, where HOST is anything that ssh takes."""
        host, colon, name = text.rpartition(":")
        if colon and (not host or host.startswith("-") or not host.isprintable() or " " in host):
            raise BadInput(
                f"{text[:80]!r} is not a station's name. Write NAME, or HOST:NAME for one on another computer."
            )
        return cls(local.check_name(name), host)

    def __str__(self) -> str:
        return f"{self.host}:{self.name}" if self.host else self.name

    def connect(self) -> Line:
        if not self.host:
            return local.connect(self.name)
        from qmon.client.ssh import SshFrames

        return SshFrames(self.host, self.name)


class Link:
    """A non-blocking connection to a station, for use by one thread.

    The link polls again once the owner has taken the last update, or has a command to send.
    """

    def __init__(self, connect: Callable[[], Line], poll: Poll, reconnects: bool = False) -> None:
        self.state: StationState | None = None  # as of the last update that was taken
        self.error: QmonError | None = None  # why there is no connection now
        self._connect, self._poll, self._reconnects = connect, replace(poll, pid=os.getpid()), reconnects
        self.heard_s = time.monotonic()
        self._changed = Condition()
        self._updates: deque[Update] = deque()
        self._unsent: list[tuple[int, Command]] = []
        self._answering: dict[int, Callable[[Answer], object] | None] = {}
        self._numbers = itertools.count()
        self._line: Line | None = None
        self._asked_s: float | None = None  # when the poll that is still unanswered was sent
        self._closed = self._urgent = self._done = False
        self._thread = Thread(target=self._run, name="qmon link", daemon=True)
        self._thread.start()

    @property
    def gone(self) -> bool:
        """Whether the link has ended and every update has been taken."""
        return self._done and not self._updates

    @property
    def stale(self) -> str:
        """Why the last update may be out of date, or an empty string if it is current."""
        if error := self.error:
            return str(error)
        asked_s = self._asked_s
        waited_s = 0 if asked_s is None else time.monotonic() - asked_s
        return f"The station has not answered for {waited_s:.0f} s." if waited_s > STALE_S else ""

    def want(self, **fields: object) -> None:
        """Changes these fields of the polls from now on."""
        with self._changed:
            self._poll, self._urgent = replace(self._poll, **fields), True  # type: ignore[arg-type]
            self._changed.notify_all()

    def ask(self, command: Command, then: Callable[[Answer], object] | None = None) -> None:
        """`take` calls `then` exactly once. While the link is down, a command fails at once and is not retried."""
        with self._changed:
            self._answering[number := next(self._numbers)] = then
            if self.error:
                self._updates.append(Update(answers=((number, Answer(self.error)),)))
            else:
                self._unsent.append((number, command))
            self._changed.notify_all()

    def take(self, apply: Callable[[Update], object], timeout_s: float = 0) -> None:
        """Applies the updates that have arrived. Answers' callbacks run last, so that they see the resulting state."""
        with self._changed:
            self._changed.wait_for(lambda: self._updates or self._done, timeout_s)
            updates = [self._updates.popleft() for _ in range(len(self._updates))]
            self._changed.notify_all()
        for update in updates:
            self.state = update.state or self.state
            apply(update)
        for number, answer in (pair for update in updates for pair in update.answers):
            if then := self._answering.pop(number, None):
                then(answer)

    def _run(self) -> None:
        failures = 0
        while not self._closed:
            try:
                self._exchange()
            except QmonError as error:
                failures = failures + 1 if self.error else 0
                self._fail_pending(error)
            with self._changed:
                if not self._reconnects:
                    break
                self._changed.wait_for(lambda: self._closed, _RETRY_S[min(failures, len(_RETRY_S) - 1)])
        with self._changed:
            self._done = True
            self._changed.notify_all()

    def _fail_pending(self, error: QmonError) -> None:
        with self._changed:
            lost = Answer(Failure(f"{error} {_LOST}") if self.state else error)
            self.error, self._unsent = error, []
            self._updates.append(Update(answers=tuple((number, lost) for number in list(self._answering))))
            self._changed.notify_all()

    def _exchange(self) -> None:
        line = self._line = self._connect()
        with closing(Channel(line)) as channel:
            try:
                if not self._closed:
                    check_greeting(channel.receive())
                    self._urgent = True
                while poll := self._next_poll():
                    self._asked_s = time.monotonic()
                    channel.send(poll)
                    update = channel.receive()
                    if isinstance(update, QmonError):
                        raise update
                    if not isinstance(update, Update):
                        raise BadMessage("a message is not an update")
                    with self._changed:
                        self._asked_s = self.error = None
                        self.heard_s = time.monotonic()
                        self._updates.append(update)
                        self._changed.notify_all()
            except BadMessage as error:
                raise Failure(f"Disconnected because {error}. Use the same release of qmon at both ends.") from None
            except (EOFError, OSError):
                raise Failure("" if self._closed else line.why_broken()) from None

    def _next_poll(self) -> Poll | None:
        with self._changed:
            eager = self._poll.wanted == "history" and (self.state is None or self.state.running)
            if not (eager or self._answering):
                self._changed.wait_for(lambda: self._closed or self._unsent or self._urgent, _IDLE_S)
            self._changed.wait_for(lambda: self._closed or self._unsent or not self._updates)
            commands, self._unsent = self._unsent[:MAX_COMMANDS], self._unsent[MAX_COMMANDS:]
            poll, self._poll, self._urgent = self._poll, replace(self._poll, detail_ns=None), False
        return None if self._closed else replace(poll, commands=tuple(commands))

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if self._line:
            self._line.hang_up()
        self._thread.join(_CLOSE_S)
