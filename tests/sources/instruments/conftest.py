import time

import numpy as np
import pytest

from qmon.plugin import Overflow


@pytest.fixture
def next_image():
    """A camera's next image, and how many it reported lost before that."""

    def next_image(camera):
        form, end = camera.info.format, time.monotonic() + 60
        data, at, lost = np.empty(form.nbytes(camera.info.record_frames), np.uint8), 0, 0
        while at < len(data):
            assert time.monotonic() < end, "no image came"
            try:
                at += camera.receive(data[at : at + len(data) // 2 + 1])
            except Overflow as overflow:
                assert at == 0
                lost += overflow.records
        return form.unpack(data).view(form.component).reshape(*camera.info.shape, -1), lost

    return next_image


@pytest.fixture
def numbers(monkeypatch):
    """The library's own numbers of the images that a camera takes from now on."""

    def numbers(camera):
        seen, take = [], camera.next_image

        def noting(timeout_s):
            if taken := take(timeout_s):
                seen.append(taken[0])
            return taken

        monkeypatch.setattr(camera, "next_image", noting)
        return seen

    return numbers
