"""The simulated digitiser as a peer-to-peer card: the same signal, written straight into device memory."""

from dataclasses import replace

from qmon.model.errors import BadInput
from qmon.model.settings import Settings
from qmon.model.source import Source
from qmon.sources.sim import Simulator
from qmon.sources.simulated import camera, oct, radio

_INSTRUMENTS = {"camera": camera.open_source, "oct": oct.open_source, "radio": radio.open_source}


def open_source(settings: Settings) -> Source:
    if (name := settings.source.removeprefix("sim:")) in _INSTRUMENTS:
        return _INSTRUMENTS[name](settings)
    if name != "peer":
        known = ("sim", "sim:peer", *(f"sim:{one}" for one in _INSTRUMENTS))
        raise BadInput(f"There is no simulated source {settings.source[:60]!r}. Give one of {', '.join(known)}.")
    source = Simulator(settings)
    source.info = replace(source.info, name="simulated peer-to-peer card", peer=True)
    return source
