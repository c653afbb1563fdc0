"""The one client of a station. The window, the commands and scripts all go through it."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.history.history import History
from qmon.analysis.run_view import RunView
from qmon.analysis.status import State, Status, status, unanswered
from qmon.analysis.summary import summarise
from qmon.client.link import Address, Line, Link
from qmon.model.changes import OptionChanges
from qmon.model.endings import Ending
from qmon.model.errors import BadInput, Failure, suggest
from qmon.model.messages import Finished, Message, Private
from qmon.model.settings import Settings
from qmon.model.summary import Summary
from qmon.station.background import Launch
from qmon.station.link.backlog import add_excerpt, restore_history, within
from qmon.station.link.protocol import (
    Answer,
    Command,
    Glance,
    Insights,
    Ping,
    Poll,
    SetOptions,
    StartRun,
    StationState,
    Update,
    Wanted,
)
from qmon.storage.settings_file import with_paths

_POLL_S = 0.02
_FIRST_ANSWER_S = 5
_FIRST_REMOTE_ANSWER_S = 20
_SILENCE_S = 60  # after the first answer; closing a run's files can keep a station busy

Then = Callable[[Answer], object]


@dataclass(slots=True)
class _PendingChange:
    changes: OptionChanges = field(default_factory=OptionChanges)
    reload: bool = False
    thens: list[Then] = field(default_factory=list)


def _check_effect(changes: OptionChanges, state: StationState) -> None:
    """Refuses a typed change that could only be a mistake, since it would do nothing."""
    if state.live and "rate" in changes.names and changes.values.rate is not None:
        raise BadInput("A live source sets its own pace, so rate cannot be set. Change it at the source.")
    regions = dict(state.settings.region)
    for name, box in changes.entries("region").items():
        if box is None and name not in regions:
            raise BadInput(f"There is no region {name} to remove. {suggest(name, regions)}")


class StationClient(RunView):
    """Follows a station's run, and sends it commands. `ask` never blocks, and `call` waits for the answer.

    It is for one thread at a time. `history` is replaced after each new run, and after falling far behind.
    """

    def __init__(
        self, address: Address, wanted: Wanted = "history", launch: Launch | None = None, reconnects: bool = True
    ) -> None:
        self.address = address
        self.launch = launch
        self.history = History()
        self.glance = Glance(Status(State.STARTING, "Connecting."), "", None, 0, (), ())
        self.revision = 0  # incremented when the history changes other than by a message
        self.private: deque[Private] = deque()  # for this client alone, until its owner takes them
        self._insights = Insights()
        self._summary: Summary | None = None
        self._new_messages: list[Message] = []
        self._fetched_ns = (0, 0)
        self._starting: Settings | None = None
        self._sent_change: _PendingChange | None = None
        self._queued_change: _PendingChange | None = None
        connect: Callable[[], Line] = (lambda: launch) if launch else address.connect
        poll = Poll(wanted, is_window=wanted == "history", is_remote=bool(address.host))
        self.link = Link(connect, poll, reconnects=reconnects and launch is None)

    @classmethod
    def launch_for(
        cls, settings: Settings, launch: Launch | None = None, wanted: Wanted = "history"
    ) -> "StationClient":
        """Starts a station of its own."""
        launch = launch or Launch(settings)
        return cls(Address(launch.name), wanted, launch)

    @classmethod
    def connect(cls, address: Address, wanted: Wanted = "state") -> "StationClient":
        """Returns once the station has answered. A link that breaks stays broken."""
        client = cls(address, wanted, reconnects=False)
        try:
            client.await_state()
        except BaseException:
            client.close()
            raise
        return client

    def await_state(self, timeout_s: float | None = None) -> StationState:
        """The latest state, for which it waits if there is none yet."""
        usual_s = _FIRST_REMOTE_ANSWER_S if self.address.host else _FIRST_ANSWER_S
        self.wait_until(lambda: self.state, timeout_s or usual_s)
        assert self.state
        return self.state

    def wait_until(self, condition: Callable[[], object], silence_s: float = _SILENCE_S) -> None:
        """Raises the link's error if it breaks, or Failure once the station has been silent for so long."""
        began_s = time.monotonic()  # a link that nobody was reading has not been polling
        while True:
            self.link.take(self._apply, 0 if condition() else _POLL_S)
            if condition():
                return
            if self.link.error:
                raise self.link.error
            if self.link.gone:
                raise Failure(f"The station {self.address} has ended.")
            if time.monotonic() - max(began_s, self.link.heard_s) > silence_s:
                raise Failure(f"{self.address} has not answered for {silence_s:g} s. It may be suspended or hung.")

    def poll_until(self, condition: Callable[[], object]) -> None:
        """The same for a change of state, of which a client hears only when it polls."""
        due_s = 0.0

        def holds() -> object:
            nonlocal due_s
            if time.monotonic() > due_s:
                due_s = time.monotonic() + _POLL_S
                self.link.want()
            return condition()

        self.wait_until(holds)

    @property
    def state(self) -> StationState | None:
        """None until the station has answered."""
        return self.link.state

    @property
    def ended(self) -> bool:
        """Whether the station is known to have ended."""
        return self.link.gone or bool(self.state and self.state.ended)

    @property
    def absent(self) -> bool:
        """Whether the station has ended or its local socket is gone. A remote one may run on behind a broken link."""
        return self.ended or bool(self.link.error and not (self.address.host or self.launch))

    @property
    def running(self) -> bool:
        """Whether the run is in progress, as far as is known. A station that was just launched counts as running."""
        return not self.absent and (self.state.running if self.state else self.launch is not None)

    @property
    def busy(self) -> bool:
        """Whether the station is running, or is closing its run's files, or is about to start another run."""
        return self.running or self.restarting or (not self.absent and bool(self.state and self.state.saving))

    @property
    def stopping(self) -> bool:
        return bool(self.state and self.state.stopping)

    @property
    def ends_with_this_window(self) -> bool:
        return bool(self.state and self.state.windows <= 1 and not self.state.outlives_windows)

    @property
    def restarting(self) -> bool:
        return self._starting is not None or (not self.absent and bool(self.state and self.state.restarting))

    @property
    def wanted_settings(self) -> Settings | None:
        """The settings in force, with this client's own open requests on top, as its controls should show them."""
        settings = self._starting or (self.state.settings if self.state else None)
        for pending in (self._sent_change, self._queued_change):
            if settings and pending:
                settings = pending.changes.applied_to(settings)
        return settings

    def ask(self, command: Command, then: Then | None = None) -> None:
        """A later `pump` calls `then` exactly once."""
        self.link.ask(command, then)

    def call(self, command: Command) -> Answer:
        """Returns once the command has taken effect, or raises its error."""
        answers: list[Answer] = []
        self.ask(command, answers.append)
        return self.await_answer(answers)

    def await_answer(self, answers: list[Answer]) -> Answer:
        """For a command that was sent with `ask(command, answers.append)`."""
        self.wait_until(lambda: answers)
        if answers[0].error:
            raise answers[0].error
        return answers[0]

    def changes_for(self, texts: Iterable[tuple[str, str]]) -> OptionChanges:
        """Options as a user of this client types them."""
        changes = OptionChanges.typed(self.await_state().settings, texts)
        if self.address.host:
            return changes
        # The station may have another working folder.
        return replace(changes, values=with_paths(changes.values, lambda path: str(path.absolute())))

    def send_options(self, texts: Iterable[tuple[str, str]]) -> list[Answer]:
        """Returns at once, with the list for `await_answer`."""
        changes = self.changes_for(texts)
        _check_effect(changes, self.await_state())
        answers: list[Answer] = []
        self.ask(SetOptions(changes), answers.append)
        return answers

    def set_options(self, texts: Iterable[tuple[str, str]]) -> Answer:
        """Returns once they are in force."""
        return self.await_answer(self.send_options(texts))

    def fetch(self, wanted: Wanted) -> None:
        """Brings `glance`, or that and the summary, up to date, for a client that follows only the state."""
        self.link.want(wanted=wanted)
        try:
            self.call(Ping())
        finally:
            self.link.want(wanted="state")

    def start_run(self, settings: Settings, then: Then, cleared: tuple[str, ...] = ()) -> None:
        def answered(answer: Answer) -> None:
            if self._starting is settings:
                self._starting = None
            then(answer)

        self._queued_change = None  # the new settings include it
        self._starting = settings
        self.ask(StartRun(settings, cleared), answered)

    def change(self, changes: OptionChanges, reload: bool, then: Then) -> None:
        """For a control that is dragged: changes that follow an unanswered one go together, after its answer."""
        queued = self._queued_change or _PendingChange()
        queued.changes = queued.changes.followed_by(changes)
        queued.reload |= reload
        queued.thens.append(then)
        self._queued_change = queued
        self._send_change()

    def _send_change(self) -> None:
        pending = self._queued_change
        if pending is None or self._sent_change:
            return

        def answered(answer: Answer) -> None:
            self._sent_change = None
            self._send_change()
            for then in pending.thens:
                then(answer)

        self._sent_change = pending
        self._queued_change = None
        self.ask(SetOptions(pending.changes, pending.reload), answered)

    def pump(self, timeout_s: float = 0) -> list[Message]:
        self.link.take(self._apply, timeout_s)
        if self.link.gone and self.link.error and not (self.history.finished or (self.state and self.state.ended)):
            self._apply(Update(messages=(Finished(Ending.ERROR, self.link.error),)))
        news, self._new_messages = self._new_messages, []
        return news

    def _apply(self, update: Update) -> None:
        if update.backlog:
            self.history, self._fetched_ns = restore_history(update.backlog), (0, 0)
        for message in update.messages:
            self.history.add(message)
        self._new_messages += update.messages
        self.private += update.private
        if update.excerpt:
            add_excerpt(self.history, update.excerpt)
            self._fetched_ns = update.excerpt.start_ns, min(update.excerpt.end_ns, self.history.now_ns)
        if insights := update.insights:
            self._insights = insights
            for episode in self.history.episodes.all[-len(insights.explanations) :]:
                if episode.start_ns in insights.explanations:
                    episode.cause, episode.explanation = insights.explanations[episode.start_ns]
        self.glance = update.glance or self.glance
        if update.summary or (update.state and update.state.running):
            self._summary = update.summary
        self.revision += bool(update.backlog or update.excerpt or (update.insights and not self.running))

    def need(self, start_ns: int, end_ns: int) -> None:
        """Requests the detail of a time window. The rows arrive with a later `pump`."""
        starts, ends = within(self.history.detail.missing, int(start_ns), int(end_ns))
        if len(starts) and not self._fetched_ns[0] <= starts[0] <= ends[-1] <= self._fetched_ns[1]:
            # The margin avoids a request for each step of a pan, and includes rows that began before the window.
            margin_ns = max(int(ends[-1] - starts[0]) // 2, round(4 * self.history.period_ns))
            self.link.want(detail_ns=(int(starts[0]) - margin_ns, int(ends[-1]) + margin_ns))

    def status(self, known: Status | None = None) -> Status:
        """The status from the history, or `known` if given. Stale information is never shown as good."""
        state = self.state
        now = known or status(self.history)
        if self.launch and self.link.gone:
            return now
        if (stale := self.link.stale) and not self.ended and (state or not self.launch):
            return Status(State.STALE, stale + " Trying again." * bool(self.link.error), lost=now.lost)
        if state is None and self.launch is None:
            return Status(State.STALE, f"Connecting to {self.address}.")
        return unanswered(now, state.silent_s) if state and state.silent_s else now

    @property
    def assessment(self) -> Assessment:
        return self._insights.current

    def summary(self) -> Summary:
        return self._summary or summarise(self.history, self._insights.overall)

    def close(self) -> None:
        self.link.close()
