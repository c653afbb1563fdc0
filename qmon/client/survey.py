"""The current status of each of this user's stations on this computer."""

from contextlib import ExitStack, closing
from dataclasses import dataclass

from qmon.analysis.status import State, Status
from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.model.errors import QmonError
from qmon.station.link import local
from qmon.station.link.protocol import Glance, StationState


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
        addresses = map(Address, local.names())
        clients = [stack.enter_context(closing(StationClient(one, "glance", reconnects=False))) for one in addresses]
        for client in clients:
            name = client.address.name
            try:
                state = client.await_state()
            except QmonError as error:
                if name in local.names():
                    found.append(Sighting(name, Status(State.NO_ANSWER, str(error))))
            else:
                found.append(Sighting(name, client.glance.status, state, client.glance))
    return found
