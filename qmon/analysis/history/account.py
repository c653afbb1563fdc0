"""What has gone wrong in a run, and how much of it the operator has seen."""

from dataclasses import dataclass, field, replace

from qmon.model.losses import LossKind, count_losses, losses_since
from qmon.model.messages import Notice, Report
from qmon.model.notices import NoticeKind, Subsystem


@dataclass(frozen=True, slots=True)
class Fault:
    """The failure of a part of the station, which the run survived."""

    subsystem: Subsystem
    time_ns: int
    text: str
    is_cleared: bool = False  # it was acknowledged, or the part was started again


@dataclass(frozen=True, slots=True)
class Account:
    """The one record of a run's losses and faults, which every surface reads. It is replaced, and never changed."""

    losses: dict[str, int] = field(default_factory=dict)  # by kind
    acknowledged: dict[str, int] = field(default_factory=dict)
    last_loss_ns: int | None = None
    faults: tuple[Fault, ...] = ()
    carried_over: str = ""  # words for what an earlier live run lost, until they are acknowledged
    awaited: str = ""  # words for the source that the run is waiting for
    command_failure: tuple[int, str] | None = None  # the time and words of a `cmd:` source's latest failure

    @property
    def new_losses(self) -> dict[LossKind, int]:
        return losses_since(self.losses, self.acknowledged)

    @property
    def new_faults(self) -> list[Fault]:
        """The files that have stopped being written."""
        return [fault for fault in self.faults if fault.subsystem.writes_a_file and not fault.is_cleared]

    @property
    def needs_acknowledgement(self) -> bool:
        return bool(self.new_losses or self.new_faults or self.carried_over)

    @property
    def troubles(self) -> int:
        """A count that rises on any loss or fault."""
        return sum(self.losses.values()) + len(self.faults)

    def after_report(self, report: Report) -> "Account":
        losses = count_losses(report.totals)
        if losses == self.losses:
            return self
        has_risen = bool(losses_since(losses, self.losses))
        return replace(self, losses=losses, last_loss_ns=report.time_ns if has_risen else self.last_loss_ns)

    def after_notice(self, notice: Notice, time_ns: int) -> "Account":
        match notice.kind:
            case NoticeKind.FAILED:
                fault = Fault(Subsystem(str(notice.data["subsystem"])), time_ns, notice.text)
                return replace(self, faults=(*self.faults, fault))
            case NoticeKind.RESUMED:
                return self._cleared({Subsystem(str(notice.data["subsystem"]))})
            case NoticeKind.ACKNOWLEDGED:
                return self.after_acknowledgement()
            case NoticeKind.CARRIED_OVER if notice.data["is_live"]:
                return replace(self, carried_over=str(notice.data["losses"]))
            case NoticeKind.WAITING:
                return replace(self, awaited=notice.text)
            case NoticeKind.COMMAND_FAILED:
                return replace(self, command_failure=(time_ns, notice.text))
        return self

    def after_acknowledgement(self) -> "Account":
        return replace(self._cleared(set(Subsystem)), acknowledged=self.losses, carried_over="")

    def unacknowledged(self) -> "Account":
        return replace(self, acknowledged={}, faults=tuple(replace(one, is_cleared=False) for one in self.faults))

    def _cleared(self, subsystems: set[Subsystem]) -> "Account":
        faults = (replace(one, is_cleared=True) if one.subsystem in subsystems else one for one in self.faults)
        return replace(self, faults=tuple(faults))
