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
from qmon.model.errors import QmonError
from qmon.model.messages import Message, Report
from qmon.model.results.viewports import Viewports
from qmon.station.link.backlog import take_backlog, take_excerpt, take_latest
from qmon.station.link.local import Listener, LocalFrames
from qmon.station.link.previews import for_window, is_viewport
from qmon.station.link.protocol import (
    GREETING,
    MAX_COMMANDS,
    MAX_POLL_BYTES,
    Answer,
    Findings,
    Poll,
    StationState,
    Update,
)
from qmon.station.station import Station

MAX_CLIENTS = 64
_MAX_BEHIND = 300  # messages, about 10 s; a client that is further behind starts again from a backlog
# For a client on this computer, and for a remote one.
_MAILBOX_BYTES = (16 << 20, 2 << 20)
_FIRST_ROWS = (100_000, 10_000)
_EXCERPT_ROWS = (1_000_000, 100_000)
_REFRESH_S = 3600
_CLOSE_S = 2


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


class Client:
    """The station's state for one client, and the thread that serves the client's connection."""

    def __init__(self, frames: LocalFrames, arrived: Callable[["Client", Poll | None], None]) -> None:
        self.frames, self._arrived = frames, arrived
        self.poll = Poll()  # the latest
        self.updates: SimpleQueue[Update | None] = SimpleQueue()
        self.answers: list[tuple[int, Answer]] = []
        self.state: StationState | None = None  # as last sent to the client, like `findings`
        self.findings: Findings | None = None
        self.mailbox: Mailbox | None = None  # None until the client has received a backlog of the current run
        self.behind = 0
        self.thread = Thread(target=self._serve, name="qmon client", daemon=True)

    def _serve(self) -> None:
        try:
            with closing(Channel(self.frames, MAX_POLL_BYTES)) as channel, suppress(EOFError, OSError):
                channel.send(GREETING)
                while _is_poll(poll := channel.receive()):
                    self._arrived(self, poll)
                    if (update := self.updates.get()) is None:
                        break
                    channel.send(update)
                    if update.state and update.state.ended:
                        break
        finally:
            self._arrived(self, None)

    def answer(self, number: int, answer: Answer) -> None:
        self.answers.append((number, answer))


class Server:
    """Drives a station for its clients. Only the thread that calls `step` touches the station."""

    def __init__(self, station: Station, listener: Listener | None, launcher: LocalFrames | None = None) -> None:
        """`launcher` is the connection to the process that started the station, which is about to open a window."""
        self._station, self._listener = station, listener
        self._arrivals: SimpleQueue[tuple[Client, Poll | None]] = SimpleQueue()
        self._clients: list[Client] = []
        self._run, self._with_previews = station.run, Report()
        self._had_window = False
        self._viewports = Viewports(())  # as last sent to the engine
        self._refreshed_s = time.monotonic()
        self._launcher = self._admit(launcher) if launcher else None
        self._acceptor = Thread(target=self._accept, name="qmon listener", daemon=True)
        self._acceptor.start()

    def _admit(self, frames: LocalFrames) -> Client:
        client = Client(frames, lambda client, poll: self._arrivals.put((client, poll)))
        self._clients.append(client)
        client.thread.start()
        return client

    def _accept(self) -> None:
        with suppress(OSError):
            while self._listener and (frames := self._listener.accept()):
                if len(self._clients) < MAX_CLIENTS:
                    self._admit(frames)
                    continue
                with closing(Channel(frames)) as channel, suppress(OSError):
                    channel.send(QmonError(f"The station has {MAX_CLIENTS} clients, which is its limit. Close one."))

    @property
    def has_audience(self) -> bool:
        """Whether any client will be told how the run ended."""
        return any(one.poll.wanted in ("history", "summary") for one in self._clients)

    def _windows(self) -> list[Client]:
        return [one for one in self._clients if one.poll.is_window or one is self._launcher]

    def step(self) -> list[Message]:
        """Takes up to about 30 ms. Returns what is new in the history."""
        station = self._station
        station.window_pids = {one.poll.pid for one in self._windows() if not one.poll.is_remote}
        messages = station.pump()
        self._fill_mailboxes(messages)
        polled = self._handle_polls()
        if self._run != station.run:
            self._run, self._with_previews = station.run, Report()
            self._viewports = Viewports(())
            for client in self._clients:
                client.mailbox = None
        self._send_viewports()
        if not (station.single_run or self._windows() or (self._had_window and station.outlives_windows)):
            station.end()
        if self._listener and station.ended:
            self._listener.close()
        elif self._listener and time.monotonic() - self._refreshed_s > _REFRESH_S:
            self._refreshed_s = time.monotonic()
            self._listener.refresh()
        for client in polled:
            client.updates.put(self._update(client))
        return messages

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
            if isinstance(message, Report) and message.previews:
                self._with_previews = message
            for client in self._clients:
                if client.mailbox:
                    client.mailbox.put(message)
                    client.behind += 1
                    if client.behind > _MAX_BEHIND:
                        client.mailbox = None

    def _handle_polls(self) -> list[Client]:
        """Returns the clients that now wait for an update."""
        polled = []
        while not self._arrivals.empty():
            client, poll = self._arrivals.get()
            if poll is None:
                self._clients.remove(client)
                continue
            client.poll = poll
            self._had_window |= poll.is_window
            for number, command in poll.commands:
                self._station.obey(command, partial(client.answer, number))
            polled.append(client)
        return polled

    def _update(self, client: Client) -> Update:
        station, wanted = self._station, client.poll.wanted
        state = station.state(len(self._windows()), self._had_window)
        update = Update(state if state != client.state else None, tuple(client.answers))
        client.state, client.answers = state, []
        if wanted == "history":
            update = self._with_history(client, update)
        else:
            client.mailbox = None
        if wanted in ("glance", "summary"):
            update = replace(update, glance=station.glance())
        if wanted == "summary" or (not state.running and (update.state or update.messages or update.backlog)):
            update = replace(update, summary=station.session.summary())
        return update

    def _with_history(self, client: Client, update: Update) -> Update:
        history, poll, remote = self._station.session.history, client.poll, client.poll.is_remote
        client.behind = 0
        if client.mailbox is None:
            client.mailbox, client.findings = Mailbox(_MAILBOX_BYTES[remote]), None
            backlog = take_backlog(history, self._with_previews)
            update = replace(update, backlog=backlog, excerpt=take_latest(history, _FIRST_ROWS[remote]))
        else:
            excerpt = take_excerpt(history, *poll.detail_ns, _EXCERPT_ROWS[remote]) if poll.detail_ns else None
            messages = for_window(list(iter(client.mailbox.get, None)), poll.viewport)
            update = replace(update, messages=messages, excerpt=excerpt)
        if (findings := self._station.findings()) != client.findings:
            update, client.findings = replace(update, findings=findings), findings
        return update

    def linger(self, longest_s: float) -> None:
        """Keeps serving for up to `longest_s` after the station has ended, so that clients get the final update."""
        end_s = time.monotonic() + longest_s
        while self._clients and time.monotonic() < end_s:
            self.step()

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        self._acceptor.join(_CLOSE_S)
        for client in self._clients:
            client.updates.put(None)
            client.frames.hang_up()
        for client in self._clients:
            client.thread.join(_CLOSE_S)
