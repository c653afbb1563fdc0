"""The stations that a window has started or shown. It stays attached to each of them until it closes."""

from collections.abc import Callable, Sequence

from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.station.link.protocol import KeepRunning, StopRun

STOP, KEEP = "Stop", "Keep running"


def _describe(view: StationClient) -> str:
    title, state = view.history.title, view.state
    name = f"{view.address} ({title})" if title else str(view.address)
    written = " and ".join(filter(None, (state.recording, state.settings.output))) if state else ""
    kind = "is a live acquisition" if state and state.live else "is running"
    return f"{name} {kind}{f', and writes to {written}' if written else ''}."


class Visits:
    """Decides which runs stop and which keep running when the window closes, and waits for them to drain."""

    def __init__(self, choose: Callable[[str, Sequence[str]], str | None]) -> None:
        self.views: list[StationClient] = []
        self.leaving = False
        self._choose = choose
        self._draining: list[StationClient] = []
        self._keeping: list[StationClient] = []  # asked to keep running, but not yet confirmed

    def add(self, view: StationClient) -> None:
        for old in [one for one in self.views if one.launch and one.ended and one is not view]:
            self.views.remove(old)
            old.close()
        if view not in self.views:
            self.views.append(view)

    def find(self, address: Address) -> StationClient:
        known = (one for one in self.views if one.address == address and not (one.launch and one.ended))
        return next(known, None) or StationClient(address)

    def leave(self, asks: bool, may_control: bool) -> None:
        """Sets `leaving`, unless the operator cancels. Without `asks`, stop the runs that this window started."""
        if self.leaving:  # a second close aborts the drain
            for view in self._draining:
                view.ask(StopRun(drains=False))
            self._draining = [view for view in self._draining if not view.link.stale]
            self._keeping.clear()
            return
        running = [view for view in self.views if view.restarting or (view.running and not view.stopping)]
        at_stake = [view for view in running if view.launch or (asks and may_control and view.ends_with_this_window)]
        choice: str | None = STOP
        if at_stake and asks:
            can_stay = not any(view.state and view.state.settings.engine == "thread" for view in at_stake)
            words = [*map(_describe, at_stake)]
            words.append(
                "It can keep running without a window, until you end it with qmon stop."
                if can_stay
                else "Closing stops it."
            )
            choice = self._choose("\n\n".join(words), (STOP, KEEP) if can_stay else (STOP,))
        self.leaving = choice is not None
        if choice == KEEP:
            self._keeping = list(at_stake)
            for view in at_stake:
                view.ask(KeepRunning(), lambda _, view=view: self._kept(view))  # type: ignore[misc]
        elif choice == STOP:
            for view in at_stake:
                view.ask(StopRun())
        if self.leaving:
            stopped = at_stake if choice == STOP else []
            self._draining = [one for one in self.views if one in stopped or (one.launch and one not in running)]

    def abandon(self) -> None:
        """The window is ending without being closed. Stop only the runs that cannot continue without it."""
        if not self.leaving:
            self.leaving = True
            self._draining = [view for view in self.views if view.launch and view.ends_with_this_window]
            for view in self._draining:
                if view.running:
                    view.ask(StopRun())

    def _kept(self, view: StationClient) -> None:
        self._keeping = [one for one in self._keeping if one is not view]

    @property
    def left(self) -> bool:
        """Whether the window may close now."""
        return self.leaving and not self._keeping and not any(view.busy for view in self._draining)

    def close(self) -> None:
        if not self.leaving:
            self.leave(asks=False, may_control=False)
        while not self.left:
            for view in self.views:
                view.pump(0.02)
        views, self.views = self.views, []
        for view in views:
            view.close()
        for view in views:
            if view.launch and not view.running and (view.state is None or view.state.windows <= 1):
                view.launch.wait()
