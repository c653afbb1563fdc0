"""An experiment loads the device, and so can cause an overrun in a run that uses it too."""

from contextlib import suppress

from qmon.model.errors import QmonError
from qmon.station.link.survey import Sighting, survey


def neighbours(device: str | None) -> list[Sighting]:
    """The running stations that may use this device."""
    with suppress(QmonError):  # with no folder of stations, there are none
        return [one for one in survey() if one.may_use(device)]
    return []


def is_precious(station: Sighting) -> bool:
    """Whether a record that it loses is lost for good, or missing from a file."""
    state = station.state
    return state is None or state.live or bool(state.recording or state.settings.output)


def warning(stations: list[Sighting]) -> str:
    named = " and ".join(f"{one.name} ({one.glance.title})" if one.glance else one.name for one in stations)
    return f"The device is in use by {named}. Sharing it can lose records there, and distorts this measurement."
