"""The current status of each of this user's stations on this computer."""

from contextlib import ExitStack, closing
from dataclasses import dataclass

from qmon.analysis.status import State, Status
from qmon.client.link import Address, Caller
from qmon.model.errors import QmonError
from qmon.station.link import local
from qmon.station.link.protocol import Glance, StationState

_TIMEOUT_S = 5


@dataclass(frozen=True, slots=True)
class Sighting:
    """One station in a survey. `state` and `glance` are None for a station that does not answer."""

    name: str
    status: Status
    state: StationState | None = None
    glance: Glance | None = None

    def may_use(self, device: str | None) -> bool:
        """Whether the station may be running on the device that `--device` names. True if that is unknown."""
        if self.state and not self.state.running:
            return False
        if device is None or self.glance is None or (used := self.glance.device) is None:
            return True
        return used.index == int(device) if device.isdecimal() else device.lower() in f"{used.name} {used.kind}".lower()


def survey() -> list[Sighting]:
    found = []
    with ExitStack() as stack:
        callers = [stack.enter_context(closing(Caller(Address(name), "glance", _TIMEOUT_S))) for name in local.names()]
        for caller in callers:
            name = caller.address.name
            try:
                state, update = caller.look()
            except QmonError as error:
                if name in local.names():
                    found.append(Sighting(name, Status(State.NO_ANSWER, str(error))))
            else:
                assert update.glance
                found.append(Sighting(name, update.glance.status, state, update.glance))
    return found
