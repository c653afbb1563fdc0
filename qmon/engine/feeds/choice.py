"""Which producer serves a source."""

from qmon.engine.feeds.card import CardProducer
from qmon.engine.feeds.pattern import PatternProducer, SimulatedPeerProducer
from qmon.engine.feeds.peer_card import PeerCardProducer
from qmon.engine.feeds.producer import Producer
from qmon.engine.feeds.replay import ReplayProducer
from qmon.engine.feeds.shared_ring import SharedRingProducer
from qmon.engine.feeds.stream import StreamProducer
from qmon.engine.opencl.devices import Device
from qmon.model.settings import Settings
from qmon.model.sources.shared_ring import SharedRing
from qmon.model.sources.source import CardSource, Pattern, Replay, Source
from qmon.model.sources.stream import Stream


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
        case Stream():
            return StreamProducer(source, settings)
    raise TypeError(f"no producer serves {type(source).__name__}")
