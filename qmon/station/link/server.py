"""A station's end of its links. Each client has a thread for its socket, so the station never waits for one."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any

from qmon.ipc.channel import Channel
from qmon.ipc.mailbox import Mailbox
from qmon.model.crash_log import unexpected
from qmon.model.errors import Failure, QmonError
from qmon.model.messages import Done, Message, Private, Report
from qmon.model.results.reading import CloseReader, OpenReader
from qmon.model.results.viewports import Viewports
from qmon.station.link.backlog import take_backlog, take_excerpt, take_latest
from qmon.station.link.local import Listener, LocalFrames
from qmon.station.link.previews import for_window, is_viewport
from qmon.station.link.protocol import (
    GREETING,
    MAX_COMMANDS,
    MAX_POLL_BYTES,
    Answer,
    Insights,
    Poll,
    StationState,
    Update,
)
from qmon.station.station import STEP_S, Station

MAX_WINDOWS = 64
MAX_CLIENTS = 2 * MAX_WINDOWS  # beyond that, the one that has been silent for longest makes room
_MAX_BEHIND = 300  # messages, about 10 s; a client that is further behind starts again from a backlog
# For a client on this computer, and for a remote one.
_MAILBOX_BYTES = (16 << 20, 2 << 20)
_FIRST_ROWS = (100_000, 10_000)
_EXCERPT_ROWS = (1_000_000, 100_000)
_REFRESH_S = 1
_CLOSE_S = 2
_IDLE_S = 2


def _is_poll(poll: Any) -> bool:
    match poll:
        case Poll(
            wanted=str(),
            commands=tuple(commands),
            is_window=bool(),
            is_remote=bool(),
            detail_ns=None | (int(), int()),
            pid=int(),
        ):
            pairs = (isinstance(one, tuple) and len(one) == 2 for one in commands)
            return len(commands) <= MAX_COMMANDS and all(pairs) and is_viewport(poll.viewport)
    return False


class Connection:
    """The station's state for one client, and the thread that serves the client's connection."""

    def __init__(self, frames: LocalFrames, arrived: Callable[["Connection", Poll | None], None]) -> None:
        self.frames, self._arrived = frames, arrived
        self.poll = Poll()  # the latest
        self.updates: SimpleQueue[Update | QmonError | None] = SimpleQueue()
        self.answers: list[tuple[int, Answer]] = []
        self.state: StationState | None = None  # as last sent to the client, like `insights`
        self.insights: Insights | None = None
        self.mailbox: Mailbox | None = None  # None until the client has received a backlog of the current run
        self.behind = 0
        self.readers: set[str] = set()
        self.private: list[Private] = []
        self.unanswered = 0  # commands
        self.heard_s = time.monotonic()
        self.thread = Thread(target=self._serve, name="qmon client", daemon=True)

    def _serve(self) -> None:
        try:
            with closing(Channel(self.frames, MAX_POLL_BYTES)) as channel, suppress(EOFError, OSError):
                channel.send(GREETING)
                while _is_poll(poll := channel.receive()):
                    self.heard_s = time.monotonic()
                    self._arrived(self, poll)
                    if (update := self.updates.get()) is None:
                        break
                    channel.send(update)
                    if isinstance(update, QmonError) or (update.state and update.state.ended):
                        break
        finally:
            self._arrived(self, None)

    @property
    def is_listening(self) -> bool:
        """False for a link that a script keeps ready, which polls only during a call."""
        return self.poll.wanted != "state" or time.monotonic() - self.heard_s < _IDLE_S

    def answer(self, number: int, answer: Answer) -> None:
        self.answers.append((number, answer))
        self.unanswered -= 1


class Server:
    """Drives a station for its clients. Only the thread that calls `step` touches the station."""

    def __init__(self, station: Station, listener: Listener | None, launcher: LocalFrames | None = None) -> None:
        """`launcher` is the connection to the process that started the station, which is about to open a window."""
        self._station, self._listener = station, listener
        self._arrivals: SimpleQueue[tuple[Connection, Poll | None]] = SimpleQueue()
        self._clients: list[Connection] = []
        self._run, self._with_previews = station.run_number, Report()
        self._polled: list[Connection] = []  # they wait for an update
        self._had_window = False
        self._viewports = Viewports(())  # as last sent to the engine
        self._refreshed_s = time.monotonic()
        self._launcher = self._admit(launcher) if launcher else None
        self._acceptor = Thread(target=self._accept, name="qmon listener", daemon=True)
        self._acceptor.start()

    def _admit(self, frames: LocalFrames) -> Connection:
        client = Connection(frames, self._arrive)
        self._clients.append(client)
        client.thread.start()
        return client

    def _accept(self) -> None:
        with suppress(OSError):
            while self._listener and (frames := self._listener.accept()):
                if len(self._clients) >= MAX_CLIENTS:
                    commands = [one for one in self._clients if not (one.poll.is_window or one is self._launcher)]
                    min(commands, key=lambda one: one.heard_s).frames.hang_up()
                self._admit(frames)

    def _arrive(self, client: Connection, poll: Poll | None) -> None:
        """On the client's thread. A window that only follows the run is served with the next report."""
        self._arrivals.put((client, poll))
        if not self._station.session.running or (poll and (poll.commands or poll.wanted != "history")):
            self._station.wake()

    @property
    def has_audience(self) -> bool:
        """Whether any client will be told how the run ended."""
        return any(one.poll.wanted in ("history", "summary") for one in self._clients)

    def _windows(self) -> list[Connection]:
        return [one for one in self._clients if one.poll.is_window or one is self._launcher]

    def step(self) -> list[Message]:
        """Takes up to about 30 ms. Returns what is new in the history."""
        station = self._station
        station.window_pids = {one.poll.pid for one in self._windows() if not one.poll.is_remote}
        messages = station.pump()
        self._fill_mailboxes(messages)
        self._handle_polls()
        told = station.session.take_told()  # what the commands had to say, so that their answers come with it
        if self._run != station.run_number:
            self._run, self._with_previews = station.run_number, Report()
            self._viewports = Viewports(())
            for client in self._clients:
                client.mailbox = None
        self._fill_mailboxes(told)
        self._send_viewports()
        if not (station.single_run or self._windows() or (self._had_window and station.outlives_windows)):
            station.end()
        if self._listener and station.ended:
            self._listener.close()
        elif self._listener and time.monotonic() - self._refreshed_s > _REFRESH_S:
            self._refreshed_s = time.monotonic()
            self._listener.refresh()
        for client in [one for one in self._polled if self._is_due(one)]:
            self._polled.remove(client)
            client.updates.put(self._update_or_error(client))
        return messages + told

    def _is_due(self, client: Connection) -> bool:
        """A poll is held briefly while a command is open, so that its answer leaves as soon as there is one."""
        is_waiting = client.unanswered and not (client.answers or client.private) and client.poll.wanted != "history"
        return not is_waiting or time.monotonic() - client.heard_s > STEP_S

    def _update_or_error(self, client: Connection) -> Update | QmonError:
        try:
            return self._update(client)
        except Exception as error:  # what one client asks for must not end the run
            return unexpected("The station's answer", error)

    def _send_viewports(self) -> None:
        session, polls = self._station.session, (client.poll for client in self._clients)
        viewports = Viewports(
            tuple(poll.viewport for poll in polls if poll.wanted == "history" and poll.viewport.crops)
        )
        if viewports != self._viewports and session.running and session.history.setup:
            self._viewports = viewports
            session.send(viewports)

    def _fill_mailboxes(self, messages: list[Message]) -> None:
        for message in messages:
            if isinstance(message, Private):
                for client in self._clients:
                    if message.reader in client.readers:
                        client.private.append(message)
            if isinstance(message, Done | Private):
                continue
            if isinstance(message, Report) and message.previews:
                self._with_previews = message
            for client in self._clients:
                if client.mailbox:
                    client.mailbox.put(message)
                    client.behind += 1
                    if client.behind > _MAX_BEHIND:
                        client.mailbox = None

    def _handle_polls(self) -> None:
        while not self._arrivals.empty():
            client, poll = self._arrivals.get()
            if poll is None:
                self._clients.remove(client)
                for reader in client.readers:
                    self._station.session.send(CloseReader(reader))
                continue
            if poll.is_window and not client.poll.is_window and len(self._windows()) >= MAX_WINDOWS:
                client.updates.put(Failure(f"The station has {MAX_WINDOWS} windows, which is its limit. Close one."))
                continue
            client.poll = poll
            self._had_window |= poll.is_window
            client.unanswered += len(poll.commands)
            for number, command in poll.commands:
                if isinstance(command, OpenReader):
                    client.readers.add(command.reader)
                self._station.obey(command, partial(client.answer, number))
            self._polled.append(client)

    def _update(self, client: Connection) -> Update:
        station, wanted = self._station, client.poll.wanted
        state = station.state(len(self._windows()), self._had_window)
        update = Update(state if state != client.state else None, tuple(client.answers), private=tuple(client.private))
        client.state = state
        client.answers = []
        client.private = []
        if wanted == "history":
            update = self._with_history(client, update)
        else:
            client.mailbox = None
        if wanted in ("glance", "summary") or (update.state and state.ended):
            update = replace(update, glance=station.glance())
        if wanted == "summary" or (not state.running and (update.state or update.messages or update.backlog)):
            update = replace(update, summary=station.session.summary())
        return update

    def _with_history(self, client: Connection, update: Update) -> Update:
        history, poll, remote = self._station.session.history, client.poll, client.poll.is_remote
        client.behind = 0
        if client.mailbox is None:
            client.mailbox, client.insights = Mailbox(_MAILBOX_BYTES[remote]), None
            backlog = take_backlog(history, self._with_previews)
            update = replace(update, backlog=backlog, excerpt=take_latest(history, _FIRST_ROWS[remote]))
        else:
            excerpt = take_excerpt(history, *poll.detail_ns, _EXCERPT_ROWS[remote]) if poll.detail_ns else None
            messages = for_window(list(iter(client.mailbox.get, None)), poll.viewport)
            update = replace(update, messages=messages, excerpt=excerpt)
        if (insights := self._station.insights()) != client.insights:
            update, client.insights = replace(update, insights=insights), insights
        return update

    def linger(self, longest_s: float) -> None:
        """Keeps serving for up to `longest_s` after the station has ended, so that clients get the final update."""
        end_s = time.monotonic() + longest_s
        while any(map(self._awaits_the_end, self._clients)) and time.monotonic() < end_s:
            self.step()

    def _awaits_the_end(self, client: Connection) -> bool:
        """The launcher polls only once its window has opened, which can be after the end of a short run."""
        return client.is_listening or (client is self._launcher and client.state is None)

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        self._acceptor.join(_CLOSE_S)
        for client in self._clients:
            client.updates.put(None)
            client.frames.hang_up()
        for client in self._clients:
            client.thread.join(_CLOSE_S)
