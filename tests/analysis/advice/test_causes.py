"""Advice names the true cause, and only with evidence."""

import os
from dataclasses import replace

import pytest

from qmon.analysis.advice.analyst import Analyst
from qmon.analysis.history.history import History
from qmon.model.counts import PacketCounts
from qmon.model.messages import Report, Started, Totals
from qmon.model.settings import Settings
from qmon.model.timing.effort import Effort
from qmon.model.trace import Activity
from tests.analysis.constructed import Rig, Run, kernel


def advice_with(activity, field, cpu_share, queued_share=0.0, **options):
    """Of a run that waits for a file, whose threads were on a core and waiting for one for those shares."""
    history = History()
    analyst = Analyst(history)
    for message in Run(Rig(spent={activity: 5000}), rate="max", duration=0.6, **options).messages:
        if isinstance(message, Report):
            effort = Effort(message.time_ns, round(cpu_share * message.time_ns), round(queued_share * message.time_ns))
            message = replace(message, totals=replace(message.totals, **{field: effort}))
        history.add(message)
        analyst.update()
    return " ".join(f"{one.action}. {one.evidence}" for one in analyst.overall.advice)


@pytest.mark.parametrize(("activity", "field"), [(Activity.READ, "reading"), (Activity.OUTPUT, "writing")])
def test_the_disk_is_blamed_only_where_qmon_waited_for_it(activity, field):
    copying, crowded, waiting = (advice_with(activity, field, *shares) for shares in ([0.9], [0.05, 0.9], [0.02]))
    assert "qmon's own copying" in copying and "faster disk" in waiting
    assert not [word for word in ("disk", "larger records") if word in copying + crowded]


def test_an_output_that_stores_nothing_is_no_slow_disk():
    assert "disk" not in advice_with(Activity.OUTPUT, "writing", 0.02, output=os.devnull)


def test_larger_records_are_advised_only_where_they_are_small():
    actions = [
        Run(kernel(20, take=400), rate="max", submit="blocking", record_size=size, duration=0.1).analyst.overall.advice
        for size in ("4KiB", "16MiB")
    ]
    assert [one[-1].action == "Use larger records" for one in actions] == [True, False]


def test_a_few_records_are_no_evidence():
    assert Run(rate="max", records=9).analyst.overall.advice == ()
    assert Run(rate="max", records=900).analyst.overall.advice
    assert Run(kernel(200_000), rate="max", records=9).first.cause == "kernel"


def test_overwrite_under_overload_says_what_it_wastes_and_advises_drop():
    run = Run(kernel(35_000), rate=100, queues=1, buffers=2, records=200, duration=3, on_overrun="overwrite")
    advice = run.analyst.overall.advice[1]
    assert (run.first.cause, advice.cause, advice.options) == ("kernel", "overwrite", {"on-overrun": "drop"})
    assert "the pipeline could handle 29%" in advice.evidence and "live view" in advice.action
    assert run.lost > 190 and run.again(**advice.options).lost < 150


@pytest.mark.parametrize(("in_socket", "found"), [(4, {"socket": 4, "network": 6}), (None, {"upstream": 10})])
def test_lost_packets_are_put_down_to_the_socket_or_the_network(in_socket, found):
    history = History()
    history.add(Report(totals=Totals(lost_upstream=10, packets=PacketCounts(90, 0, in_socket))))
    assessment = Analyst(history).overall
    assert assessment.bottleneck == "source" and [one.cause for one in assessment.advice] == list(found)
    assert all(f"{found[one.cause]} packets" in one.evidence for one in assessment.advice)


@pytest.mark.parametrize(
    ("source", "packets", "found"),
    [
        ("udp://:9", PacketCounts(90, 6, 4, 6), {"socket": "4 packets", "unplaced": "6 packets arrived too late"}),
        ("spead://:9", PacketCounts(90, 0, 0), {"network": "10 heaps never"}),
        ("spead://:9", PacketCounts(90, 8, 4, 8), {"socket": "4 packets", "network": "At least 6 heaps"}),
        ("spead://:9", PacketCounts(90, 0, 80), {"socket": "80 packets"}),
        ("zmq+tcp://host:9", PacketCounts(90), {"upstream": "10 messages"}),
    ],
)
def test_loss_is_told_in_the_transports_unit_and_late_packets_did_arrive(source, packets, found):
    history = History()
    history.add(Started(Rig(live=True).setup(Settings(source=source, rate=100)), 0.0))
    history.add(Report(totals=Totals(lost_upstream=10, packets=packets)))
    advice = Analyst(history).overall.advice
    assert [one.cause for one in advice] == list(found)
    assert all(found[one.cause] in one.evidence for one in advice)
