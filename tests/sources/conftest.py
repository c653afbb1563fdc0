import socket
import time
from contextlib import closing

import numpy as np
import pytest

from qmon.sources.registry import open_source
from tests.plotted import plotted


@pytest.fixture
def opened(settings):
    """Opens a source with no engine. It is closed after the test."""
    sources = []

    def opened(source, **options):
        sources.append(open_source(settings(source=source, **options)))
        return sources[-1]

    yield opened
    for source in sources:
        source.close()


@pytest.fixture
def played(settings):
    """All of a file, read in two parts: what it says of itself, and its components as frames by channels."""

    def played(path, **options):
        with closing(open_source(settings(source=path, **options))) as source:
            info, form = source.info, source.info.format
            data, split = np.empty(info.frames * form.frame_bytes, np.uint8), info.frames // 3
            source.read(split, data[split * form.frame_bytes :])
            if split:
                source.read(0, data[: split * form.frame_bytes])
        return info, data.view(form.component).reshape(info.frames, -1)

    return played


@pytest.fixture
def take():
    """Receives so many bytes, at most `room` in each call."""

    def take(stream, nbytes, room=1000):
        data, at, end = np.empty(nbytes, np.uint8), 0, time.monotonic() + 60
        while at < nbytes:
            assert time.monotonic() < end, f"only {at} of {nbytes} bytes came"
            at += stream.receive(data[at : at + room])
        return data.tobytes()

    return take


@pytest.fixture
def free_port():
    def free_port(kind=socket.SOCK_DGRAM):
        with socket.socket(type=kind) as probe:
            probe.bind(("127.0.0.1", 0))
            return probe.getsockname()[1]

    return free_port


@pytest.fixture
def peak_hz():
    def peak_hz(session, channel=0):
        picture = plotted(session.history.signal, channel)
        return picture.frequencies[picture.spectrum_db.argmax()]

    return peak_hz
