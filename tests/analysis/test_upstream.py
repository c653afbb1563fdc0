"""Words for what goes wrong before a stream reaches qmon."""

from dataclasses import replace

import pytest

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.history.history import History
from qmon.analysis.history.silences import Silences
from qmon.analysis.status import format_hint, shortfall, status
from qmon.analysis.summary import summarise
from qmon.analysis.summary_text import in_words, summary_rows
from qmon.model.counts import Ledger
from qmon.model.messages import Notice, Report, Started, Totals
from qmon.model.notices import NoticeKind
from qmon.model.settings import Settings
from qmon.model.timing.clock_time import format_moment
from qmon.station.link.backlog import restore_history, take_backlog
from tests.analysis.constructed import Rig


def started(source, **more):
    setup, history = Rig(live=True).setup(Settings(source=source, rate=100)), History()
    history.add(
        Started(replace(setup, rate=100, source=replace(setup.source, name=source, sample_rate=1000), **more), 0.0)
    )
    return history


@pytest.mark.parametrize(
    ("source", "unit"), [("udp://:9", "packets"), ("spead://:9", "heaps"), ("zmq+ipc://x", "messages")]
)
def test_upstream_loss_is_counted_in_the_transports_unit(source, unit):
    history = started(source)
    history.add(Report(totals=Totals(lost_upstream=3)))
    assert f"3 {unit}" in status(history).reason and f"3 {unit}" in history.log[-1].text
    assert dict(in_words(summarise(history, Assessment())))["Lost upstream"] == f"3 {unit}"


@pytest.mark.parametrize(
    ("rate", "said"), [(100, set()), (50, {"The source delivers 500 samples/s, short of the declared 1,000."})]
)
def test_a_pause_is_not_reported_as_a_low_rate(rate, said):
    history, produced, produced_at_ns, seen = started("udp://:9"), 0, 0, set()
    for tenth in range(1, 200):
        if not 50 < tenth <= 130:
            produced, produced_at_ns = produced + rate // 10, tenth * 10**8
        totals = Totals(Ledger(produced=produced, processed=produced), produced_at_ns=produced_at_ns)
        history.add(Report(time_ns=tenth * 10**8, totals=totals))
        seen.add(shortfall(history))
    assert seen - {""} == said


def test_silences_have_clock_times_and_a_total():
    history = started("udp://:9")
    # A short pause, two silences, and a drain during which the last one no longer grows.
    for second, silent_s in ((1, 0), (2, 1), (3, 0), (6, 3), (9, 6), (10, 0), (14, 3), (15, 4), (30, 4)):
        history.add(Report(time_ns=second * 10**9, silent_ns=silent_s * 10**9, totals=Totals(Ledger(9, 9))))
    history.add(Notice.of(NoticeKind.QUIET))
    rows = summary_rows(summarise(restore_history(take_backlog(history, None)), Assessment()))
    assert [text for label, text in rows if label in ("Silent", "Silence", "Notice")] == [
        "The source sent nothing for 10 s, in 2 silences.",
        f"At {format_moment(0, 3)}, for 6 s.",
        f"At {format_moment(0, 11)}, for 4 s.",
    ]


def test_the_total_outlasts_the_list_of_silences():
    silences = Silences()
    for number in range(1, 1101):
        silences = silences.including(Report(time_ns=number * 10**11, silent_ns=20 * 10**9 + number), 0)
    assert (len(silences.spans_ns), silences.count, silences.total_ns) == (
        1000,
        1100,
        22_000 * 10**9 + sum(range(1101)),
    )


def test_a_source_that_never_sent_anything_is_named_in_the_summary():
    history = started("udp://:9")
    history.add(Report(time_ns=5 * 10**9, silent_ns=5 * 10**9))
    assert dict(in_words(summarise(history, Assessment())))["No data"] == "The source sent no record in 5 s."


@pytest.mark.parametrize(("rate", "words"), [(50, "half"), (200, "twice"), (100, None), (70, None)])
def test_half_or_twice_the_declared_rate_suggests_the_sample_format(rate, words):
    history = started("-", intake_ns=1)
    for second in range(1, 7):
        totals = Totals(Ledger(rate * second, rate * second), produced_at_ns=second * 10**9)
        history.add(Report(time_ns=second * 10**9, totals=totals))
    hint = f"The stream runs at {words} its declared rate, so check --dtype and --channels."
    assert format_hint(history) == (hint if words else "")
    assert (hint in status(history).reason) == (rate == 50)


def test_an_early_last_record_makes_no_spike_in_the_trend():
    history = started("-")
    for count, time_ms in enumerate([*range(199, 10_000, 200), 10_010], 1):
        totals = Totals(Ledger(count, count), produced_at_ns=time_ms * 10**6, processed_at_ns=time_ms * 10**6)
        history.add(Report(time_ns=time_ms * 10**6, totals=totals))
    assert history.trends.series(0, 11 * 10**9, 11).processed_per_s.max() == pytest.approx(6, abs=0.1)
