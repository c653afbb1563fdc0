import multiprocessing
import pickle
import pkgutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module

import msgspec
import numpy as np
import pytest

import qmon.model
from qmon.ipc import channel
from qmon.ipc.channel import BadMessage, Channel, encode
from qmon.model import codec
from qmon.model.doctor.measurements import Overlaps, ProbeFailed
from qmon.model.endings import Ending
from qmon.model.errors import BadInput
from qmon.model.messages import Finished, Note, Report, Start, Totals
from qmon.model.plan import Step
from qmon.model.results.preview import Preview
from qmon.model.results.saving import Saves, SavingStatus
from qmon.model.trace import COMMAND, Outcome, to_rows
from qmon.station.link.protocol import Update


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
    report, finished = passed(ends, (Report(totals=totals, commands=rows), Finished(Ending.ERROR, BadInput("no"))))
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
        pickle.dumps(Note(0, "x")),
        *(
            msgspec.msgpack.encode([0, tree])
            for tree in (
                ["object", "pathlib:Path", {}, {}],
                ["object", "qmon.sources.interface.source:Path", {}, {}],
                ["object", "qmon.model.codec:Path", {}, {}],
                ["class", "qmon.model.codec:Builder"],
                ["object", "qmon.model.messages:Note", {"other": 1}, {}],
                ["object", "qmon.model.messages:Note", {"time_ns": "soon", "text": ""}, {}],
                ["ndarray", ["O", [1], b"12345678"]],
                ["ndarray", ["u1", [1], 0]],
            )
        ),
    ],
)
def test_nothing_but_qmons_own_data_is_built(ends, frame):
    ends[0].send_bytes(frame)
    with pytest.raises(BadMessage):
        Channel(ends[1]).receive()


def test_a_field_that_may_hold_several_classes_keeps_each(ends):
    update = Update(
        messages=(Note(1, "\udcff"), Saves((SavingStatus("1", "a.h5", "saving"),)), ProbeFailed(Overlaps, "no"))
    )
    assert passed(ends, update) == update


def test_a_value_that_is_slightly_off_its_annotation_arrives(ends):
    step = passed(ends, Step(np.str_("a"), "kernel", "k", [np.int32(1)], 2.5, (8, 0.5), lasts_s=1, is_ready=np.True_))
    assert step == Step("a", "kernel", "k", (1,), 2.5, (8, 0.5), lasts_s=1, is_ready=True)
    assert type(step.args[0]) is int


def test_a_large_array_is_written_from_its_own_memory(ends):
    image = np.arange(codec.LARGE_BYTES, dtype=np.uint16).reshape(512, -1)
    message = (Report(previews=(Preview(0, np.zeros(0, np.uint8), (image, image[::-1].copy())),)), Note(0, "\udcff"))
    _, first, _, body = encode(message).frames
    assert np.shares_memory(np.asarray(first), image) and len(body) < 2000
    upright, flipped = passed(ends, message)[0].previews[0].whole
    assert np.array_equal(upright, image) and np.array_equal(flipped, image[::-1])


def test_a_report_that_is_encoded_in_steps_arrives_whole(ends):
    image = np.arange(codec.LARGE_BYTES, dtype=np.uint16)
    previews = tuple(Preview(record, np.zeros(0, np.uint8), (image + record,)) for record in range(3))
    steps = channel.encode_in_steps(Report(time_ns=5, totals=Totals(commands=7), previews=previews))
    with pytest.raises(StopIteration) as end:
        while True:
            next(steps)
    report = passed(ends, end.value.value)
    assert (report.time_ns, report.totals.commands) == (5, 7)
    assert [int(one.whole[0][0]) for one in report.previews] == [0, 1, 2]


def test_every_message_class_has_annotations_that_can_be_read():
    names = [module.name for module in pkgutil.walk_packages(qmon.model.__path__, "qmon.model.")]
    kinds = {
        kind
        for name in (*names, Update.__module__)
        for kind in vars(import_module(name)).values()
        if codec.is_data_class(kind)
    }
    assert {Update, Report} <= kinds
    for kind in kinds:
        typed = codec.field_types(kind).keys() - channel._labelled_fields(kind)
        with suppress(msgspec.ValidationError):  # an annotation that msgspec cannot follow raises TypeError
            codec.Builder().build_fields(dict.fromkeys(typed), kind)


def test_the_greeting_of_another_release_can_be_read(ends):
    ends[0].send_bytes(msgspec.msgpack.encode([0, ["tuple", "qmon station", 2, "0.1"]]))
    assert Channel(ends[1]).receive() == ("qmon station", 2, "0.1")
    assert encode(("qmon station", 2, "0.1")).frames == (
        msgspec.msgpack.encode([0, ["tuple", "qmon station", 2, "0.1"]]),
    )


def test_large_arrays_past_the_limit_are_refused(ends):
    with pytest.raises(OSError):
        passed(ends, [np.zeros(2 * codec.LARGE_BYTES, np.uint8)] * 2, max_bytes=3 * codec.LARGE_BYTES)


def test_a_message_past_the_limit_is_refused(ends):
    with pytest.raises(OSError):
        passed(ends, [np.zeros(40_000, np.uint8)] * 3, max_bytes=100_000)
