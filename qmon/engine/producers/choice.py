"""Which producer serves a source."""

from qmon.engine.opencl.devices import Device
from qmon.engine.producers.camera import CameraProducer
from qmon.engine.producers.card import CardProducer
from qmon.engine.producers.pattern import PatternProducer, SimulatedPeerProducer
from qmon.engine.producers.peer_card import PeerCardProducer
from qmon.engine.producers.producer import Producer
from qmon.engine.producers.replay import ReplayProducer
from qmon.engine.producers.shared_ring import SharedRingProducer
from qmon.engine.producers.stream import StreamProducer
from qmon.model.settings import Settings
from qmon.sources.interface.camera import CameraStream
from qmon.sources.interface.shared_ring import SharedRing
from qmon.sources.interface.source import CardSource, Pattern, Replay, Source
from qmon.sources.interface.stream import Stream


def producer_for(device: Device, source: Source, settings: Settings) -> Producer:
    match source:
        case Pattern() if source.info.peer:
            return SimulatedPeerProducer(source, settings, device.queue())
        case Pattern():
            return PatternProducer(source, settings)
        case CardSource() if source.info.peer:
            return PeerCardProducer(source, settings, device.cl)
        case CardSource():
            return CardProducer(source, settings)
        case Replay():
            return ReplayProducer(source, settings)
        case SharedRing():
            return SharedRingProducer(source, settings)
        case CameraStream():
            return CameraProducer(source, settings)
        case Stream():
            return StreamProducer(source, settings)
    raise TypeError(f"no producer serves {type(source).__name__}")
