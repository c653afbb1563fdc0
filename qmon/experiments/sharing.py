"""An experiment loads the device, and so can cause an overrun in a run on the same device."""

from contextlib import suppress

from qmon.client.survey import Sighting, survey
from qmon.model.errors import QmonError


def neighbours(device: str | None) -> list[Sighting]:
    """The running stations that may use this device."""
    with suppress(QmonError):  # if the stations folder is unusable, no station is running
        return [one for one in survey() if one.may_use(device)]
    return []


def has_data_at_risk(station: Sighting) -> bool:
    """Whether an overrun in this station would lose live data, or leave a gap in a file."""
    state = station.state
    return state is None or state.live or bool(state.recording or state.settings.output)


def warning(stations: list[Sighting]) -> str:
    named = " and ".join(f"{one.name} ({one.glance.title})" if one.glance else one.name for one in stations)
    return f"The device is in use by {named}. Sharing it can cause overruns in that run, and distorts this measurement."
