"""What a named station leaves for the next process of that name: that it was killed, and unacknowledged losses."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass

from qmon.analysis.history.history import History
from qmon.model.errors import QmonError
from qmon.model.losses import describe_losses
from qmon.model.messages import Notice
from qmon.model.notices import NoticeKind
from qmon.model.timing.clock_time import format_time
from qmon.station.link import local, protocol
from qmon.storage.files import replacing

_INTERVAL_NS = 1_000_000_000


@dataclass(frozen=True, slots=True)
class Handover:
    """The warnings that a restart must not hide."""

    losses: str = ""  # in words
    is_live: bool = False
    running_since: str = ""  # empty once the run has ended

    @classmethod
    def of(cls, history: History, is_live: bool) -> "Handover":
        account = history.account
        parts = [account.carried_over, describe_losses(account.new_losses, history.loss_unit)]
        parts += (fault.text for fault in account.new_faults)
        losses = " ".join(filter(None, parts))[-protocol.MAX_NOTE :]
        running_since = "" if history.finished else format_time(history.wall_time_s or time.time())
        return cls(losses, is_live or bool(account.carried_over), running_since)

    def notices(self) -> list[Notice]:
        notices = []
        if self.running_since:
            notices.append(Notice.of(NoticeKind.KILLED_BEFORE, started=self.running_since))
        if self.losses:
            notices.append(Notice.of(NoticeKind.CARRIED_OVER, losses=self.losses, is_live=int(self.is_live)))
        return notices


class HandoverFile:
    """A killed station can write nothing, so the file is kept up to date. Trouble with it never ends the run."""

    def __init__(self, name: str) -> None:
        self._name = f"{name}.handover"
        self._written: Handover | None = None
        self._written_ns = 0

    def read(self) -> Handover:
        with suppress(OSError, QmonError, ValueError, TypeError):
            return Handover(**json.loads((local.folder() / self._name).read_bytes()))
        return Handover()

    def update(self, history: History, is_live: bool) -> None:
        """A run that has not started leaves the file as it is, for one that does."""
        is_recent = self._written and 0 <= history.now_ns - self._written_ns < _INTERVAL_NS
        if not history.setup or (is_recent and not history.finished):
            return
        self._written_ns = history.now_ns
        handover = Handover.of(history, is_live)
        if handover != self._written:
            self._written = handover
            with suppress(OSError, QmonError):
                self._write(handover)

    def _write(self, handover: Handover) -> None:
        path = local.folder() / self._name
        if not handover.notices():
            path.unlink(missing_ok=True)
            return
        with replacing(path) as draft:
            draft.write_text(json.dumps(asdict(handover)), "ascii")
