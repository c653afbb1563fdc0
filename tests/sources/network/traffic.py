"""Seeded traffic with every fault that a sender or a network can add, and what a receiver may make of it."""

import random
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

SAMPLE_BYTES = 32


class Sent(NamedTuple):
    socket: int
    shot: int
    number: int

    @property
    def samples(self):
        """Mostly a constant baseline, so that only a comparison of all the bytes tells two shots apart."""
        return b"\x55" * 14 + struct.pack("<BH", 1 + self.shot, self.number) + b"\x55" * 15


@dataclass
class Traffic:
    faults: set[str]
    events: list = field(default_factory=list)  # what arrives, and seconds of silence

    @property
    def arrived(self):
        return [event for event in self.events if isinstance(event, Sent)]

    @property
    def stream(self):
        """Every sample that was sent, from the first to the last of each shot that a receiver can know of."""
        shots = {}
        for sent in self.arrived:
            shots.setdefault(sent.shot, []).append(sent.number)
        return b"".join(
            Sent(0, shot, number).samples
            for shot, numbers in shots.items()
            for number in range(min(numbers), max(numbers) + 1)
        )

    def check(self, data, says_lost):
        if not says_lost:
            assert data == self.stream
        if self.faults <= {"repeats", "reordering"}:
            assert not says_lost

    def missing(self, data):
        return sum(samples not in data for samples in {sent.samples for sent in self.arrived})


FAULTS = ("loss", "repeats", "reordering", "restarts", "second sender", "stop")


def traffic(seed, possible=FAULTS, spread=40, lateness=150):
    chance = random.Random(seed)
    made = Traffic(set(chance.sample(possible, chance.randint(1, min(4, len(possible))))))
    first, socket = chance.choice([0, 1, 100, 5000]), 0
    for shot in range(chance.choice([2, 3, 8]) if "restarts" in made.faults else 1):
        numbers = range(first, first + chance.choice([1, 2, 5, 30, 200]))  # a kill ends a shot anywhere
        sent = [Sent(socket, shot, number) for number in numbers]
        if "second sender" in made.faults:
            sent = _with_second_sender(chance, sent)
        made.events += _through_network(chance, sent, made.faults, spread, lateness)
        made.events += chance.choice([[], [0.15], [3.0]])
        first = max(0, chance.choice([first, first, numbers.stop - 20, numbers.stop - 1, numbers.stop + 7, 1]))
        socket = chance.choice([socket, (socket + 1) % 3])
    if "stop" in made.faults:
        del made.events[chance.randint(1, len(made.events)) :]
    return made


def _with_second_sender(chance, sent):
    ahead, burst = chance.choice([0, 0, 3, 2000]), chance.choice([1, 1, 7])
    others = [Sent(3, 100 + one.shot, one.number + ahead) for one in sent]
    return [one for at in range(0, len(sent), burst) for one in sent[at : at + burst] + others[at : at + burst]]


def _through_network(chance, sent, faults, spread, lateness):
    """The first ten of a shot keep their order, since a packet from before the stream's start has no place."""
    if "loss" in faults:
        share = chance.choice([0.02, 0.3])
        sent = sent[:1] + [one for one in sent[1:] if chance.random() > share]
    if "reordering" in faults:
        places = {one: at + chance.uniform(0, spread) * (at >= 10) for at, one in enumerate(sent)}
        sent = sorted(sent, key=places.get)
    for _ in range(3 * ("repeats" in faults)):
        at = chance.randint(1, len(sent))
        start = chance.randint(max(min(1, at - 1), at - lateness), at - 1)
        sent[at:at] = sent[start : min(at, start + chance.choice([1, 5, 80]))]
    return sent
