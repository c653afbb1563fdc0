"""The layout of a VITA 49 (VRT) packet."""

from typing import NamedTuple, TypeVar

from qmon.sources.network.batch import Integers

COUNTER = 16  # its values
SAMPLE_COUNT, PICOSECONDS, FREE_RUNNING = 1, 2, 3  # kinds of fractional timestamp
RF_FREQUENCY, SAMPLE_RATE, STATE, PAYLOAD_FORMAT = 27, 21, 16, 15  # the bits that announce these context fields

_DATA_TYPES, _CONTEXT_TYPE, _LAST_TYPE = (0, 1), 4, 7
_SAMPLE_LOSS, _VALID_DATA = 1 << 12, 1 << 18  # each counts if the bit 12 places higher is set
# The fields of a context packet up to the payload format: the bit that announces each, and its words.
_CONTEXT_WORDS = dict(zip(range(30, 14, -1), (1, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 1, 1, 2, 1, 2), strict=True))

Words = TypeVar("Words", int, Integers)


class Prologue(NamedTuple):
    """What comes before a packet's payload."""

    word: int  # the first
    stream_id: int | None
    seconds: int
    fraction: int
    identity_bytes: int  # the first word and the ids, before the timestamps
    nbytes: int
    after_bytes: int  # of padding and trailer

    @property
    def is_data(self) -> bool:
        return self.word >> 28 in _DATA_TYPES

    @property
    def is_context(self) -> bool:
        return self.word >> 28 == _CONTEXT_TYPE

    @property
    def payload_bytes(self) -> int:
        return 4 * (self.word & 0xFFFF) - self.nbytes - self.after_bytes

    @property
    def counter(self) -> int:
        return self.word >> 16 & 15

    @property
    def has_trailer(self) -> bool:
        return self.is_data and bool(self.word >> 26 & 1)

    @property
    def has_seconds(self) -> bool:
        return bool(self.word >> 22 & 3)

    @property
    def fraction_kind(self) -> int:
        return self.word >> 20 & 3


def read_prologue(packet: bytes) -> Prologue | None:
    """None unless the packet is one whole VITA 49 packet."""
    word = int.from_bytes(packet[:4])
    kind, has_class = word >> 28, word >> 27 & 1
    if len(packet) < 4 or kind > _LAST_TYPE or 4 * (word & 0xFFFF) != len(packet):
        return None
    has_id = kind not in (0, 2)
    seconds_at = 4 + 4 * has_id + 8 * has_class
    fraction_at = seconds_at + 4 * bool(word >> 22 & 3)
    nbytes = fraction_at + 8 * bool(word >> 20 & 3)
    if nbytes > len(packet):
        return None
    pad_bits = packet[seconds_at - 8] >> 3 if has_class else 0
    return Prologue(
        word=word,
        stream_id=int.from_bytes(packet[4:8]) if has_id else None,
        seconds=int.from_bytes(packet[seconds_at:fraction_at]),
        fraction=int.from_bytes(packet[fraction_at:nbytes]),
        identity_bytes=seconds_at,
        nbytes=nbytes,
        after_bytes=pad_bits // 8 + 4 * (word >> 26 & 1) if kind in _DATA_TYPES else 0,
    )


def faults(states: Words) -> Words:
    """Not zero where a trailer, or a context packet's state field, reports lost or invalid samples."""
    return states >> 12 & (states ^ _VALID_DATA) & (_SAMPLE_LOSS | _VALID_DATA)


def context_fields(payload: bytes) -> dict[int, bytes]:
    indicators, fields = int.from_bytes(payload[:4]), dict[int, bytes]()
    if indicators >> 7 & 1:  # each field then comes with attributes, which are not read
        return fields
    at = 4 + 4 * (indicators & 0b1110).bit_count()
    for bit, words in _CONTEXT_WORDS.items():
        if indicators >> bit & 1 and at + 4 * words <= len(payload):
            fields[bit] = payload[at : at + 4 * words]
        at += 4 * words * (indicators >> bit & 1)
    return fields
