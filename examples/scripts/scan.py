"""A scan under Bluesky's RunEngine: a simulated motor moves, and qmon's camera takes fresh frames at each position.

pip install bluesky ophyd
python examples/scripts/scan.py
"""

import time

from bluesky import RunEngine
from bluesky.plans import scan
from ophyd.sim import motor
from ophyd.status import Status

import qmon


class Camera:
    """A Bluesky detector. Each reading is the mean of `frames` frames, none of which began before the trigger."""

    name = "camera"
    parent = None

    def __init__(self, run, frames):
        self._run = run
        self._frames = frames
        self._readings = {}

    def trigger(self):
        shots = self._run.acquire(self._frames)
        values = {"brightness": float(shots["image"].mean()), "first_frame": int(shots.record[0])}
        self._readings = {name: {"value": value, "timestamp": time.time()} for name, value in values.items()}
        status = Status()
        status.set_finished()
        return status

    def read(self):
        return self._readings

    def describe(self):
        return {
            "brightness": {"source": self._run.name, "dtype": "number", "shape": []},
            "first_frame": {"source": self._run.name, "dtype": "integer", "shape": []},
        }


def show(name, document):
    if name == "event":
        print("{motor:+.2f} {first_frame:6d} {brightness:8.2f}".format(**document["data"]))


if __name__ == "__main__":
    with qmon.start(source="sim:camera", workload="camera", shape=(128, 128), rate=100, buffers=256) as run:
        RunEngine()(scan([Camera(run, frames=5)], motor, -1, 1, 5), show)
