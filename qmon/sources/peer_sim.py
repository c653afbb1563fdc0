"""The simulated digitiser as a peer-to-peer card: the same signal, written straight into device memory."""

from dataclasses import replace

from qmon.model.errors import BadInput
from qmon.model.settings import Settings
from qmon.sources.sim import Simulator


def open_source(settings: Settings) -> Simulator:
    if settings.source != "sim:peer":
        known = "sim or sim:peer for a digitiser, or sim:camera, sim:oct or sim:radio"
        raise BadInput(f"There is no simulated source {settings.source[:60]!r}. Give {known}.")
    source = Simulator(settings)
    source.info = replace(source.info, name="simulated peer-to-peer card", peer=True)
    return source
