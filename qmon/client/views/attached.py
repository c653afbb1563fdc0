"""A view of a station's run: a copy of its history, kept up to date through a link."""

from collections.abc import Callable

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.history.history import History
from qmon.analysis.run_view import RunView
from qmon.analysis.status import State, Status, status, unanswered
from qmon.analysis.summary import Summary, summarise
from qmon.client.link import Address, Line, Link
from qmon.model.messages import Finished, Message, Totals
from qmon.model.settings import Settings
from qmon.station.background import Launch
from qmon.station.link.backlog import add_excerpt, restore_history, within
from qmon.station.link.protocol import Answer, Command, Findings, Glance, Poll, StationState, Update, Wanted


class StationView(RunView):
    """The client side of a station. `history` is replaced after each new run, and after falling far behind."""

    def __init__(self, address: Address, wanted: Wanted = "history", launch: Launch | None = None) -> None:
        """The link reconnects after a failure, unless the station was launched for this view."""
        self.address, self.launch = address, launch
        self.history, self.glance = History(), Glance(Status(State.STARTING, "Connecting."), "", None, 0, (), ())
        self.revision = 0  # incremented when the history changes other than by a message
        self.acknowledged = Totals()
        self._findings = Findings()
        self._summary: Summary | None = None
        self._new_messages: list[Message] = []
        self._fetched_ns = (0, 0)
        connect: Callable[[], Line] = (lambda: launch) if launch else address.connect
        poll = Poll(wanted, is_window=wanted == "history", is_remote=bool(address.host))
        self.link = Link(connect, poll, reconnects=launch is None)

    @classmethod
    def start(cls, settings: Settings, launch: Launch | None = None) -> "StationView":
        launch = launch or Launch(settings)
        return cls(Address(launch.name), launch=launch)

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
        """Whether the station is running, or is still closing its run's files."""
        return self.running or (not self.absent and bool(self.state and self.state.saving))

    @property
    def stopping(self) -> bool:
        return bool(self.state and self.state.stopping)

    @property
    def ends_with_this_window(self) -> bool:
        return bool(self.state and self.state.windows <= 1 and not self.state.outlives_windows)

    def ask(self, command: Command, then: Callable[[Answer], object] | None = None) -> None:
        self.link.ask(command, then)

    def pump(self, timeout_s: float = 0) -> list[Message]:
        self.link.take(self._apply, timeout_s)
        if self.link.gone and self.link.error and not (self.history.finished or (self.state and self.state.ended)):
            self._apply(Update(messages=(Finished("error", self.link.error),)))
        news, self._new_messages = self._new_messages, []
        return news

    def _apply(self, update: Update) -> None:
        if update.state:
            self.acknowledged = update.state.acknowledged
        if update.backlog:
            self.history, self._fetched_ns = restore_history(update.backlog), (0, 0)
        for message in update.messages:
            self.history.add(message)
        self._new_messages += update.messages
        if update.excerpt:
            add_excerpt(self.history, update.excerpt)
            self._fetched_ns = update.excerpt.start_ns, min(update.excerpt.end_ns, self.history.now_ns)
        if findings := update.findings:
            self._findings = findings
            for episode in self.history.episodes.all[-len(findings.explanations) :]:
                episode.explanation = findings.explanations.get(episode.start_ns, episode.explanation)
        self.glance = update.glance or self.glance
        self._summary = update.summary or (None if self.running else self._summary)
        self.revision += bool(update.backlog or update.excerpt or (update.findings and not self.running))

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
        now = known or status(self.history, self.acknowledged)
        if self.launch and self.link.gone:
            return now
        if (stale := self.link.stale) and not self.ended and (state or not self.launch):
            return Status(State.STALE, stale + " Trying again." * bool(self.link.error), lost=now.lost)
        if state is None and self.launch is None:
            return Status(State.STALE, f"Connecting to {self.address}.")
        return unanswered(now, state.silent_s) if state and state.silent_s else now

    @property
    def assessment(self) -> Assessment:
        return self._findings.current

    def summary(self) -> Summary:
        return self._summary or summarise(self.history, self._findings.overall)

    def close(self) -> None:
        self.link.close()
