import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest

from qmon.ipc.channel import BadMessage, Channel
from qmon.model.doctor.measurements import Overlaps, ProbeFailed
from qmon.model.errors import BadInput
from qmon.model.messages import Finished, Notice, Report, Start, Totals
from qmon.model.trace import COMMAND, Outcome, to_rows


@pytest.fixture
def ends():
    near, far = multiprocessing.Pipe()
    with near, far:
        yield near, far


def passed(ends, message, **limit):
    with ThreadPoolExecutor() as pool:
        pool.submit(Channel(ends[0]).send, message)
        try:
            return Channel(ends[1], **limit).receive()
        finally:
            ends[1].close()


def test_messages_arrive_as_they_were_sent(ends, settings):
    messages = [
        Start(settings(rate="max", param="a=1,b=2.5", output="caf\xe9-\udcff.bin")),
        ProbeFailed(Overlaps, "no"),
        {Outcome.DROPPED: frozenset({1}), "list": [None, b"x", ("tuple",)]},
    ]
    assert passed(ends, messages) == messages


@pytest.mark.parametrize("count", [0, 3, 5000])
def test_rows_histograms_and_errors_arrive_whole(ends, count):
    rows, totals = to_rows(np.arange(22 * count) % 999, COMMAND)[::2], Totals(commands=np.int64(7))
    totals.latency_ns.add(np.array([150.0, 7e6]), np.array([2, 5]))
    report, finished = passed(ends, (Report(totals=totals, commands=rows), Finished("error", BadInput("no"))))
    assert (
        report.commands.dtype == COMMAND and np.array_equal(report.commands, rows) and report.commands.flags.writeable
    )
    assert report.totals.commands == 7 and report.totals.latency_ns.maximum == 7e6
    assert report.totals.latency_ns.quantile(0.2) == totals.latency_ns.quantile(0.2)
    assert (type(finished.error), str(finished.error)) == (BadInput, "no")


@pytest.mark.parametrize(
    "frame",
    [
        b"",
        pickle.dumps(Notice("x")),
        *(
            msgspec.msgpack.encode([0, tree])
            for tree in (
                ["object", "pathlib:Path", {}],
                ["object", "qmon.sources.interface.source:Path", {}],
                ["object", "qmon.model.messages:Notice", {"other": 1}],
                ["array", msgspec.msgpack.encode("O"), [1], b"12345678"],
                ["array", msgspec.msgpack.encode("u1"), [1], None],
            )
        ),
    ],
)
def test_nothing_but_qmons_own_data_is_built(ends, frame):
    ends[0].send_bytes(frame)
    with pytest.raises(BadMessage):
        Channel(ends[1]).receive()


def test_a_message_past_the_limit_is_refused(ends):
    with pytest.raises(OSError):
        passed(ends, [np.zeros(40_000, np.uint8)] * 3, max_bytes=100_000)
